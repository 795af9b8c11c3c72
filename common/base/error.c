#include "common/base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/text.h"

void error_record(struct error *err, enum status status, const char *format, ...)
{
    char text[ERROR_TEXT_MAX]; /* The arguments may point into err->text. */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    err->status = status;
    text_copy(err->text, sizeof err->text, text);
}

void error_prefix(struct error *err, const char *format, ...)
{
    char context[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_record(err, err->status, "%s: %s", context, err->text);
}
