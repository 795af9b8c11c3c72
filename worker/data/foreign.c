#include "worker/data/foreign.h"

#include <string.h>
#include <strings.h>

#include "common/base/util.h"
#include "worker/data/number.h"

static enum status refuse(const char *name, const char *what, struct error *err)
{
    if (!what)
        return STATUS_OK;
    return error_set(err, STATUS_INVALID, "%s is %s; expected CSV, IDX or .npy, plain or gzipped",
                     name, what);
}

enum status foreign_refuse_head(const struct input *input, bool is_binary, struct error *err)
{
    static const struct {
        const char *magic, *what;
    } formats[] = {
        {"PK\3\4", "a zip archive, as .xlsx, .ods and .npz files are"},
        {"\xd0\xcf\x11\xe0", "an Excel workbook"},
        {"PAR1\x15", "a Parquet file"},
        {"\x89HDF", "an HDF5 file"},
        {"BZh91AY", "compressed with bzip2"},
        {"\3757zXZ", "compressed with xz"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd"},
        {"\x1f\x8b", "gzipped twice"},
        {"{\"", "JSON"},
        {"[{", "JSON"},
        {"<!DOCTYPE", "a web page"},
        {"<!doctype", "a web page"},
        {"<html", "a web page"},
        {"<?xml", "XML"},
        {"version https://git-lfs", "a Git LFS pointer"},
    };
    const char *what = is_binary ? "binary data, or text in UTF-32" : NULL;
    if (is_binary && input_begins_with(input, "PAR1"))
        what = "a Parquet file";
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (input_begins_with(input, formats[i].magic))
            what = formats[i].what;
    return refuse(input->name, what, err);
}

static bool is_number(const char *start, const char *end)
{
    struct number number;
    return number_parse(start, (size_t)(end - start), &number) && number.mark != ',';
}

/* The INDEX:VALUE pairs after a line's label, or 0 if it holds anything else. A value with a
 * leading zero is rather a time's minutes. */
static size_t count_pairs(const char *at, const char *end)
{
    size_t words = 0;
    for (const char *stop; at < end && *at != '#'; at = stop + (stop < end)) {
        for (stop = at; stop < end && *stop != ' ' && *stop != '\t';)
            stop++;
        const char *colon = memchr(at, ':', (size_t)(stop - at));
        if (stop == at)
            continue;
        if (words++ == 0 ? !is_number(at, stop)
                         : !colon || !is_number(colon + 1, stop) ||
                               (stop - colon == 3 && colon[1] == '0' && colon[2] != '.'))
            return 0;
    }
    return words ? words - 1 : 0;
}

enum status foreign_refuse_text(const char *name, struct cell text, struct error *err)
{
    static const char relation[] = "@relation";

    size_t lines = 0, sparse_lines = 0, pairs = 0;
    for (const char *at = text.text, *end = at + text.size, *stop; at < end;
         at = stop + (stop < end)) {
        if (!(stop = memchr(at, '\n', (size_t)(end - at))))
            stop = end;
        while (at < stop && *at == ' ')
            at++;
        if (at == stop || *at == '%' || *at == '#')
            continue;
        if (lines == 0 && (size_t)(stop - at) > strlen(relation) &&
            strncasecmp(at, relation, strlen(relation)) == 0)
            return refuse(name, "an ARFF file, as Weka writes", err);
        size_t count = count_pairs(at, stop);
        lines++;
        sparse_lines += count > 0;
        pairs += count;
    }
    bool is_libsvm = 2 * sparse_lines > lines && pairs > sparse_lines;
    return refuse(name, is_libsvm ? "in the LIBSVM (svmlight) format" : NULL, err);
}
