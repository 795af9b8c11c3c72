/* The calls on embedding tables. */
#include "common/client/handle.h"

static psd_status check(psd *handle, const char *call, size_t table, const int64_t *keys,
                        size_t count, const void *rows)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!handle->declared || !handle->declaration || table >= handle->declaration->table_count)
        return handle_misuse(handle, "%s names table %zu, which has not been declared", call,
                             table);
    const struct table_spec *spec = &handle->declaration->tables[table];
    if (count > 0 && (!keys || !rows))
        return handle_misuse(handle, "%s was given NULL for an array", call);
    if (count > TABLE_SLOT_BYTES_MAX / table_row_bytes(spec))
        return handle_misuse(handle, "%s takes up to %zu keys of \"%s\" at once, not %zu", call,
                             TABLE_SLOT_BYTES_MAX / table_row_bytes(spec), spec->name, count);
    return PSD_OK;
}

/* 0 if there is no such table, which the call goes on to refuse. */
static size_t width_of(const psd *handle, size_t table)
{
    bool exists = handle && handle->declaration && table < handle->declaration->table_count;
    return exists ? (size_t)handle->declaration->tables[table].width : 0;
}

/* The keys leave with the next wait, so that those of several tables go together. */
psd_status psd_prefetch(psd *handle, size_t table, const int64_t *keys, size_t count)
{
    psd_status checked = check(handle, "psd_prefetch", table, keys, count, keys);
    if (checked != PSD_OK || count == 0)
        return checked;
    enum status status =
        client_ask_rows(session_enter(handle->session), table, keys, count, &handle->error);
    session_leave(handle->session);
    return handle_result(handle, status);
}

static bool has_rows(struct client *client, void *table)
{
    return client_has_rows(client, *(const size_t *)table);
}

psd_status psd_lookup_strided(psd *handle, size_t table, const int64_t *keys, size_t count,
                              float *rows, size_t stride)
{
    psd_status checked = check(handle, "psd_lookup", table, keys, count, rows);
    if (checked == PSD_OK && !handle->holds_slot)
        return handle_misuse(handle, "psd_lookup needs a slot; psd_next gives one");
    if (checked != PSD_OK || count == 0)
        return checked;
    struct client *client = session_enter(handle->session);
    enum status status = client_ask_rows(client, table, keys, count, &handle->error);
    if (status == STATUS_OK && !client_has_rows(client, table))
        status = session_wait(handle->session, has_rows, &table, &handle->error);
    if (status == STATUS_OK)
        client_copy_rows(client, table, count, rows, stride);
    session_leave(handle->session);
    return handle_result(handle, status);
}

psd_status psd_lookup(psd *handle, size_t table, const int64_t *keys, size_t count, float *rows)
{
    return psd_lookup_strided(handle, table, keys, count, rows, width_of(handle, table));
}

psd_status psd_push_rows_strided(psd *handle, size_t table, const int64_t *keys, size_t count,
                                 const float *gradients, size_t stride)
{
    psd_status checked = check(handle, "psd_push_rows", table, keys, count, gradients);
    if (checked == PSD_OK && (!handle->holds_slot || handle->slot.work != PSD_TRAIN))
        return handle_misuse(handle, "psd_push_rows needs a training slot");
    if (checked != PSD_OK || count == 0)
        return checked;
    enum status status = client_add_rows(session_enter(handle->session), table, keys, count,
                                         gradients, stride, &handle->error);
    session_leave(handle->session);
    return handle_result(handle, status);
}

psd_status psd_push_rows(psd *handle, size_t table, const int64_t *keys, size_t count,
                         const float *gradients)
{
    return psd_push_rows_strided(handle, table, keys, count, gradients, width_of(handle, table));
}

psd_status psd_clear_rows(psd *handle)
{
    psd_status checked = handle_check(handle, true);
    if (checked != PSD_OK)
        return checked;
    if (!handle->holds_slot)
        return handle_misuse(handle, "psd_clear_rows needs a slot; psd_next gives one");
    client_clear_rows(session_enter(handle->session));
    session_leave(handle->session);
    return PSD_OK;
}
