#include "worker/data/input.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/util.h"

#define READ_BYTES_MAX (1u << 30) /* gzread counts in int. */
#define SWEEP_BYTES_MIN (2 << 20)
#define SWEEP_PERIOD_NS 2000000

static enum status read_file(struct input *input, unsigned char *to, size_t size, size_t *got,
                             struct error *err)
{
    for (*got = 0; *got < size;) {
        int count = gzread(input->file, to + *got, MIN_OF(size - *got, READ_BYTES_MAX));
        int code;
        gzerror(input->file, &code);
        if (code == Z_ERRNO)
            return error_set(err, STATUS_INVALID, "cannot read %s: %s", input->name,
                             strerror(errno));
        if (code == Z_MEM_ERROR)
            return error_no_memory(err);
        if (code != Z_OK)
            return error_set(err, STATUS_INVALID, "%s: the gzip data is %s; copy the file again",
                             input->name, code == Z_BUF_ERROR ? "truncated" : "damaged");
        if (count <= 0)
            break;
        *got += (size_t)count;
    }
    return STATUS_OK;
}

enum status input_init(struct input *input, const char *path, struct error *err)
{
    bool standard = strcmp(path, "-") == 0;
    *input = (struct input){.name = standard ? "standard input" : path};
    input->fd =
        standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0)
        return error_set(err, STATUS_INVALID, "cannot open %s: %s", input->name, strerror(errno));

    struct stat info;
    if (fstat(input->fd, &info) == 0 && S_ISREG(info.st_mode) && lseek(input->fd, 0, SEEK_CUR) == 0)
        input->file_size = (size_t)info.st_size;
    input->file = gzdopen(input->fd, "rb");
    if (!input->file) {
        close(input->fd);
        return error_no_memory(err);
    }
    gzbuffer(input->file, 32 << 10);
    if (read_file(input, input->head, sizeof input->head, &input->head_size, err))
        return err->status;
    input->gzipped = !gzdirect(input->file);
    if (input->head_size == 0)
        return error_set(err, STATUS_INVALID, "%s is empty", input->name);
    return STATUS_OK;
}

void input_fini(struct input *input)
{
    if (input->file)
        gzclose(input->file);
    input->file = NULL;
}

enum status input_read(struct input *input, void *to, size_t size, size_t *got, struct error *err)
{
    size_t from_head = MIN_OF(size, input->head_size - input->head_used);
    memcpy(to, input->head + input->head_used, from_head);
    input->head_used += from_head;
    enum status status =
        read_file(input, (unsigned char *)to + from_head, size - from_head, got, err);
    *got += from_head;
    return status;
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
