/* Every key of the cluster file, in one table that drives reading, describing and the settings. */
#ifndef PSD_CONFIG_SCHEMA_H
#define PSD_CONFIG_SCHEMA_H

#include "common/config/config.h"

#define KEY_PATH_MAX 256
#define SECTION_KEYS_MAX 32
#define LAYERS_MAX 1024
#define UNITS_MAX (1 << 24)

enum key_type {
    KEY_SECTION,   /* A map of `members`, which lie in the same struct as the section itself. */
    KEY_BOOL,      /* bool */
    KEY_SWITCH,    /* bool: the two `words` stand for false and true. */
    KEY_CHOICE,    /* An enum that indexes `words`. */
    KEY_INT,       /* int */
    KEY_INT64,     /* int64_t */
    KEY_REAL,      /* double */
    KEY_SECONDS,   /* int64_t microseconds */
    KEY_TEXT,      /* char * */
    KEY_PATH,      /* char *, made absolute */
    KEY_NAMES,     /* struct names */
    KEY_SOURCE,    /* struct data_source: paths, or a map of `members` */
    KEY_WEIGHTS,   /* struct class_weights */
    KEY_SHARDS,    /* cluster.ps and cluster.shards */
    KEY_METRICS,   /* metrics */
    KEY_WORKERS,   /* int: a count, or the length of a list */
    KEY_LAYERS,    /* model.layers, each a map of `members` */
    KEY_GROUPS,    /* optimizer.groups, likewise */
    KEY_VARIABLES, /* variables */
    KEY_DERIVED,   /* Has no field: resolve.c turns it into other keys. */
};

enum key_flag {
    KEY_SETTING = 1 << 0,    /* Decides the result or the protocol. */
    KEY_REQUIRED = 1 << 1,   /* Whenever its section is given and it applies. */
    KEY_WRITTEN = 1 << 2,    /* A path that the job writes, and so starts at the run directory. */
    KEY_ABOVE_MIN = 1 << 3,  /* The range leaves out its lower end... */
    KEY_BELOW_MAX = 1 << 4,  /* ...or its upper. */
    KEY_ZERO_UNSET = 1 << 5, /* A field of 0 means that the key is not set. */
    KEY_QUIET = 1 << 6,      /* At its preset it counts as not set, as older programs lack it. */
};

struct condition {
    bool (*holds)(const struct config *config);
    const char *text; /* Completes "applies only ...". */
};

struct key {
    const char *name; /* NULL ends a table. */
    enum key_type type;
    size_t offset;
    unsigned flags;
    const char *preset; /* The default, as a file would spell it. */
    double min, max;
    const char *or_word; /* A word that stands for 0, or for NEVER in seconds. */
    const char *const *words;
    const struct key *members;
    const struct condition *only; /* NULL if the key always applies. */
};

/* The file as a whole, as a section. */
extern const struct key schema_root;

const struct key *schema_member(const struct key *section, const char *name);
bool schema_is_list_of_maps(const struct key *key);
bool schema_applies(const struct key *key, const struct config *config);

/* Writes "parent.name", or just the name if `parent` is empty. */
void schema_path(char path[KEY_PATH_MAX], const char *parent, const char *name);

#endif
