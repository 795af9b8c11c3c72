#include "worker/data/input.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/util.h"

#define BUFFER_BYTES (32 << 10)
#define READ_BYTES_MAX (1u << 30) /* zlib counts in unsigned int. */
#define GZIP_MAGIC "\x1f\x8b"
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define SWEEP_BYTES_MIN (2 << 20)
#define SWEEP_PERIOD_NS 2000000

static enum status read_descriptor(struct input *input, void *to, size_t size, size_t *got,
                                   struct error *err)
{
    ssize_t count = 0;
    while (!input->ended && (count = read(input->fd, to, size)) < 0) {
        if (errno == EAGAIN)
            input_stalls(input, -1);
        else if (errno != EINTR)
            return error_set(err, STATUS_INVALID, "cannot read %s: %s", input->name,
                             strerror(errno));
    }
    input->ended = count == 0; /* A terminal says so only once. */
    *got = (size_t)count;
    return STATUS_OK;
}

/* Adds to what is left in the buffer, which is nothing except at the start. */
static enum status refill(struct input *input, size_t *got, struct error *err)
{
    z_stream *zip = &input->zip;
    if (read_descriptor(input, input->buffer + zip->avail_in, BUFFER_BYTES - zip->avail_in, got,
                        err))
        return err->status;
    zip->next_in = input->buffer;
    zip->avail_in += (unsigned)*got;
    return STATUS_OK;
}

/* Zeros may pad a member. Anything else but another member would be rows that are lost. */
static enum status find_member(struct input *input, struct error *err)
{
    z_stream *zip = &input->zip;
    if (input->first_rules && memcmp(zip->next_in, GZIP_MAGIC, MIN_OF(zip->avail_in, 2)) != 0) {
        zip->avail_in = 0;
        input->ended = true;
    }
    for (; zip->avail_in && !*zip->next_in; zip->avail_in--, zip->next_in++)
        input->padded = true;
    if (zip->avail_in && *zip->next_in != (unsigned char)GZIP_MAGIC[0])
        return error_set(err, STATUS_INVALID,
                         "%s: the gzip data is followed by bytes that are not gzipped; was "
                         "something appended to the file?",
                         input->name);
    input->in_member = zip->avail_in && inflateReset(zip) == Z_OK;
    input->departs |= input->in_member && input->padded;
    return STATUS_OK;
}

static enum status inflate_some(struct input *input, unsigned char *to, size_t size, size_t *got,
                                struct error *err)
{
    z_stream *zip = &input->zip;
    zip->next_out = to;
    zip->avail_out = (unsigned)size;
    for (size_t more = 1; more;) {
        if (!input->in_member && find_member(input, err))
            return err->status;
        int code = input->in_member ? inflate(zip, Z_NO_FLUSH) : Z_OK;
        if (code == Z_MEM_ERROR)
            return error_no_memory(err);
        if (code != Z_OK && code != Z_STREAM_END && code != Z_BUF_ERROR)
            return error_set(err, STATUS_INVALID,
                             "%s: the gzip data is damaged; copy the file again", input->name);
        input->in_member &= code != Z_STREAM_END;
        if ((*got = size - zip->avail_out))
            return STATUS_OK;
        if (!zip->avail_in && refill(input, &more, err))
            return err->status;
    }
    if (input->in_member)
        return error_set(err, STATUS_INVALID, "%s: the gzip data is truncated; copy the file again",
                         input->name);
    return STATUS_OK;
}

/* *got is 0 only at the end. */
static enum status read_once(struct input *input, unsigned char *to, size_t size, size_t *got,
                             struct error *err)
{
    z_stream *zip = &input->zip;
    size = MIN_OF(size, READ_BYTES_MAX);
    if (input->gzipped)
        return inflate_some(input, to, size, got, err);
    if (!zip->avail_in)
        return read_descriptor(input, to, size, got, err);
    *got = MIN_OF(size, zip->avail_in);
    memcpy(to, zip->next_in, *got);
    zip->next_in += *got;
    zip->avail_in -= (unsigned)*got;
    return STATUS_OK;
}

/* A whole line of text tells the format as well as a full head does. */
static enum status read_head(struct input *input, struct error *err)
{
    size_t got = 1;
    while (got && input->zip.avail_in < strlen(GZIP_MAGIC))
        if (refill(input, &got, err))
            return err->status;
    input->gzipped = got && memcmp(input->buffer, GZIP_MAGIC, strlen(GZIP_MAGIC)) == 0;
    if (input->gzipped && inflateInit2(&input->zip, GZIP_WINDOW_BITS) != Z_OK)
        return error_no_memory(err);
    do {
        if (read_once(input, input->head + input->head_size, sizeof input->head - input->head_size,
                      &got, err))
            return err->status;
        input->head_size += got;
    } while (got && input->head_size < sizeof input->head &&
             (input->file_size || !input->head[0] || !memchr(input->head, '\n', input->head_size)));
    return input->head_size ? STATUS_OK
                            : error_set(err, STATUS_INVALID, "%s is empty", input->name);
}

enum status input_init(struct input *input, const char *path, FILE *copy, bool first_rules,
                       struct error *err)
{
    bool standard = strcmp(path, "-") == 0;
    *input = (struct input){.name = standard ? "standard input" : path, .first_rules = first_rules};
    input->fd = copy || standard ? fcntl(copy ? fileno(copy) : STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                 : open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0)
        return error_set(err, STATUS_INVALID, "cannot open %s: %s", input->name, strerror(errno));

    struct stat info;
    if (fstat(input->fd, &info) == 0 && S_ISREG(info.st_mode) &&
        lseek(input->fd, 0, copy ? SEEK_SET : SEEK_CUR) == 0)
        input->file_size = (size_t)info.st_size;
    if (!(input->buffer = malloc(BUFFER_BYTES))) {
        close(input->fd);
        return error_no_memory(err);
    }
    return read_head(input, err);
}

void input_fini(struct input *input)
{
    if (!input->buffer)
        return;
    if (input->gzipped)
        inflateEnd(&input->zip);
    close(input->fd);
    free(input->buffer);
    input->buffer = NULL;
}

bool input_begins_with(const struct input *input, const char *magic)
{
    return input->head_size >= strlen(magic) && memcmp(input->head, magic, strlen(magic)) == 0;
}

bool input_stalls(const struct input *input, int milliseconds)
{
    struct pollfd watch = {.fd = input->fd, .events = POLLIN};
    return !input->file_size && !input->zip.avail_in && poll(&watch, 1, milliseconds) == 0;
}

static enum status read_on(struct input *input, unsigned char *to, size_t size, bool waits,
                           size_t *got, struct error *err)
{
    *got = MIN_OF(size, input->head_size - input->head_used);
    memcpy(to, input->head + input->head_used, *got);
    input->head_used += *got;
    for (size_t more = 1; more && *got < size && (waits || !*got || !input_stalls(input, 0));
         *got += more)
        if (read_once(input, to + *got, size - *got, &more, err))
            return err->status;
    return STATUS_OK;
}

enum status input_read(struct input *input, void *to, size_t size, size_t *got, struct error *err)
{
    return read_on(input, to, size, true, got, err);
}

enum status input_read_some(struct input *input, void *to, size_t size, size_t *got,
                            struct error *err)
{
    return read_on(input, to, size, false, got, err);
}

struct mapping {
    void *bytes;
    size_t size;
    atomic_bool done;
};

/* libdeflate wants all its input mapped and reports no progress, so the compressed pages would pile
 * up beside the inflated ones. Dropping them all now and then is safe: they stay in the page cache,
 * and the one in use faults back in. */
static void *sweep(void *argument)
{
    struct mapping *mapping = argument;
    while (!atomic_load(&mapping->done)) {
        madvise(mapping->bytes, mapping->size, MADV_DONTNEED);
        nanosleep(&(struct timespec){.tv_nsec = SWEEP_PERIOD_NS}, NULL);
    }
    return NULL;
}

bool input_inflate_whole(const struct input *input, void *to, size_t size)
{
    struct mapping mapping = {.size = input->file_size};
    if (!input->gzipped || !mapping.size)
        return false;
    mapping.bytes = mmap(NULL, mapping.size, PROT_READ, MAP_PRIVATE, input->fd, 0);
    if (mapping.bytes == MAP_FAILED)
        return false;

    pthread_t sweeper;
    bool sweeping =
        mapping.size >= SWEEP_BYTES_MIN && pthread_create(&sweeper, NULL, sweep, &mapping) == 0;
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    size_t used = 0;
    bool inflated =
        inflater && libdeflate_gzip_decompress_ex(inflater, mapping.bytes, mapping.size, to, size,
                                                  &used, NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    atomic_store(&mapping.done, true);
    if (sweeping)
        pthread_join(sweeper, NULL);
    munmap(mapping.bytes, mapping.size);
    return inflated && used == mapping.size;
}
