#include <stdio.h>
#include <string.h>

#include "common/config/config.h"

#define PORT_MAX 65535
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define SPACES " \t"

static enum status bad_address(const char *text, const char *advice, struct error *err)
{
    return error_set(err, STATUS_INVALID, "\"%.300s\" is not an address; %s", text, advice);
}

enum status address_parse(const char *text, struct address *out, struct error *err)
{
    static const char *const usual = "expected HOST:PORT, such as localhost:2222";

    const char *host = text + strspn(text, SPACES);
    bool bracketed = *host == '[';
    host += bracketed;
    size_t length = strspn(host, bracketed ? HOST_CHARACTERS ":%" : HOST_CHARACTERS);
    const char *at = host + length;
    if (bracketed && *at++ != ']')
        return bad_address(text, "expected [IPV6]:PORT, such as [::1]:2222", err);
    at += strspn(at, SPACES);
    if (*at++ != ':' || length >= sizeof out->host)
        return bad_address(text, usual, err);

    at += strspn(at, SPACES);
    int port = 0;
    size_t digits = 0;
    for (; *at >= '0' && *at <= '9'; at++, digits++)
        if (port <= PORT_MAX)
            port = port * 10 + (*at - '0');
    size_t spaces = strspn(at, SPACES);
    if (at[spaces] && spaces)
        return bad_address(text, "put a comma between addresses", err);
    if (!bracketed && *at != '/' && strchr(at, ':'))
        return bad_address(text, "an IPv6 address needs brackets, such as [::1]:2222", err);
    if (at[spaces] || !digits || !length)
        return bad_address(text, usual, err);
    if (port > PORT_MAX)
        return bad_address(text, "ports go from 0 to 65535", err);

    *out = (struct address){.port = port};
    memcpy(out->host, host, length);
    return STATUS_OK;
}

void address_format(const struct address *address, char text[ADDRESS_TEXT_MAX])
{
    snprintf(text, ADDRESS_TEXT_MAX, strchr(address->host, ':') ? "[%s]:%d" : "%s:%d",
             address->host, address->port);
}
