/* An error is a code for programs and a sentence for people. Whoever handles it logs it, once. */
#ifndef PSD_BASE_ERROR_H
#define PSD_BASE_ERROR_H

/* Up to STATUS_REFUSED, the values are the programs' exit statuses. */
enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,  /* diverged, aborted, disk full, state unreadable, out of memory */
    STATUS_INVALID = 2, /* bad arguments, cluster file or data; address in use */
    STATUS_TIMEOUT = 3, /* a deadline passed */
    STATUS_REFUSED = 4, /* wrong job, key, settings, version or task index */
    STATUS_INTERRUPTED = 5,
};

#define ERROR_TEXT_MAX 768

struct error {
    enum status status;
    char text[ERROR_TEXT_MAX];
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void error_record(struct error *err, enum status status, const char *format, ...) PRINTF_LIKE(3);

/* Records the error and yields `status`, which it evaluates twice. A macro, so that static
 * analysis sees which code comes back. */
#define error_set(err, status, ...) (error_record(err, status, __VA_ARGS__), (status))
#define error_no_memory(err) error_set(err, STATUS_FAILED, "out of memory")

/* Puts "CONTEXT: " before the text. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

#endif
