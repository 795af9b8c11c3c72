#include "common/cli/options.h"

#include <assert.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/version.h"
#include "common/config/suggest.h"

/* The common flags and the program's, in the three shapes that their users need. */
struct flag_table {
    const char *program;
    struct flag flags[FLAGS_MAX];
    struct option long_options[FLAGS_MAX + 1];
    const char *names[FLAGS_MAX + 1];
    int count;
};

enum { FLAG_CONFIG, FLAG_HELP }; /* The places of the flags that have a short form. */

static void table_add(struct flag_table *table, const struct flag *flags)
{
    for (; flags && flags->name; flags++) {
        assert(table->count < FLAGS_MAX);
        table->flags[table->count] = *flags;
        table->names[table->count] = flags->name;
        table->long_options[table->count++] = (struct option){
            .name = flags->name, .has_arg = flags->is_set ? no_argument : required_argument};
    }
}

static enum status words_add(struct words *words, const char *word, struct error *err)
{
    const char **items = reallocarray(words->items, words->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(err);
    items[words->count++] = word;
    words->items = items;
    return STATUS_OK;
}

static enum status flag_store(const struct flag *flag, const char *value, struct error *err)
{
    if (flag->is_set) {
        *flag->is_set = true;
        return STATUS_OK;
    }
    if (!*value)
        return error_set(err, STATUS_INVALID, "--%s needs a value, but it is empty", flag->name);
    if (flag->list)
        return words_add(flag->list, value, err);
    if (flag->text) {
        *flag->text = value;
        return STATUS_OK;
    }
    if (flag->task && strcmp(value, "auto") == 0) {
        *flag->task = TASK_AUTO;
        return STATUS_OK;
    }
    char *end;
    long long number = strtoll(value, &end, 10);
    if (*end || number < 0 || number > INT_MAX)
        return error_set(err, STATUS_INVALID, "--%s is \"%s\"; expected a whole number from 0",
                         flag->name, value);
    *(flag->task ? flag->task : flag->number) = (int)number;
    return STATUS_OK;
}

static bool is_argument(const char *word)
{
    if (word[0] != '-' || !word[1])
        return true;
    char *end;
    (void)strtod(word, &end);
    return !*end || (word[1] >= '0' && word[1] <= '9');
}

static enum status unknown_flag(const struct flag_table *table, const char *word, struct error *err)
{
    char name[64];
    const char *bare = word + strspn(word, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(bare, "="), bare);
    const char *closest = suggest_closest(name, table->names);
    if (closest)
        return error_set(err, STATUS_INVALID, "unknown option %s; did you mean --%s?", word,
                         closest);
    return error_set(err, STATUS_INVALID, "unknown option %s; see %s --help", word, table->program);
}

/* getopt_long would take any unique prefix, and "-config" as -c with the value "onfig". */
static bool is_well_spelt(const struct flag_table *table, const char *word)
{
    bool is_long = word[1] == '-';
    const char *name = word + (is_long ? 2 : 1);
    size_t length = strcspn(name, "=");
    for (int i = 0; i < table->count; i++)
        if (strlen(table->names[i]) == length && strncmp(table->names[i], name, length) == 0)
            return is_long;
    return !is_long && (name[0] == 'c' || strcmp(name, "h") == 0);
}

/* Reads the flag at argv[*at], and moves *at past it and its value. */
static enum status read_flag(const struct flag_table *table, int argc, char **argv, int *at,
                             struct error *err)
{
    const char *word = argv[*at];
    if (!is_well_spelt(table, word))
        return unknown_flag(table, word, err);

    int index = 0, skipped = *at - 1;
    optind = 0; /* Starts afresh. */
    int found = getopt_long(argc - skipped, argv + skipped, "+:c:h", table->long_options, &index);
    *at = skipped + optind;
    if (found == ':')
        return error_set(err, STATUS_INVALID, "%s needs a value; see %s --help", word,
                         table->program);
    if (found == '?')
        return error_set(err, STATUS_INVALID, "%.*s takes no value", (int)strcspn(word, "="), word);
    if (found != 0)
        index = found == 'c' ? FLAG_CONFIG : FLAG_HELP;
    return flag_store(&table->flags[index], optarg, err);
}

enum status options_parse(struct options *options, const char *program, const char *usage,
                          const struct flag *flags, int argc, char **argv, struct error *err)
{
    *options = (struct options){.task = TASK_UNSET};
    bool help = false, version = false, flags_ended = false;
    const struct flag common[] = {
        [FLAG_CONFIG] = {"config", .text = &options->source.path},
        [FLAG_HELP] = {"help", .is_set = &help},
        {"version", .is_set = &version},
        {"set", .list = &options->overrides},
        {"ps", .text = &options->source.ps},
        {"run-dir", .text = &options->source.run_dir},
        {"task", .task = &options->task},
        {0},
    };
    struct flag_table table = {.program = program};
    table_add(&table, common);
    table_add(&table, flags);

    enum status status = STATUS_OK;
    for (int at = 1; at < argc && status == STATUS_OK && !help && !version;) {
        if (flags_ended || is_argument(argv[at])) {
            status = words_add(&options->arguments, argv[at++], err);
        } else if (strcmp(argv[at], "--") == 0) {
            flags_ended = true;
            at++;
        } else {
            status = read_flag(&table, argc, argv, &at, err);
        }
    }
    options->source.overrides = options->overrides.items;
    options->source.override_count = options->overrides.count;
    options->answered = help || version;
    if (help)
        fputs(usage, stdout);
    else if (version)
        printf("%s %s\n", program, PSD_RELEASE);
    return status;
}

void options_fini(struct options *options)
{
    free(options->arguments.items);
    free(options->overrides.items);
    *options = (struct options){.task = TASK_UNSET};
}

enum status options_command(const struct options *options, const char *const *commands, int *index,
                            struct error *err)
{
    const char *word = options->arguments.count ? options->arguments.items[0] : "";
    for (int i = 0; commands[i]; i++) {
        if (strcmp(commands[i], word) == 0) {
            *index = i;
            return STATUS_OK;
        }
    }
    char advice[ERROR_TEXT_MAX];
    suggest_advice(advice, sizeof advice, word, commands);
    if (!options->arguments.count)
        return error_set(err, STATUS_INVALID, "no command given; %s", advice);
    return error_set(err, STATUS_INVALID, "unknown command \"%s\"; %s", word, advice);
}

enum status options_expect(const struct options *options, size_t least, size_t most,
                           const char *synopsis, struct error *err)
{
    if (options->arguments.count < least)
        return error_set(err, STATUS_INVALID, "an argument is missing; usage: %s", synopsis);
    if (options->arguments.count > most)
        return error_set(err, STATUS_INVALID, "unexpected argument \"%s\"; usage: %s",
                         options->arguments.items[most], synopsis);
    return STATUS_OK;
}
