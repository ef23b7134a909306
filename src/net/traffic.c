#include "net/traffic.h"

static struct traffic_row *find(const struct traffic *traffic, const char *destination, const char *address) {
    FOR_EACH(row, traffic)
        if (streq(row->destination, destination) && streq(row->address, address))
            return row;
    return traffic->count > TRAFFIC_MAX ? &traffic->items[TRAFFIC_MAX] : NULL;
}

int traffic_open(struct traffic *traffic, const char *destination, const char *address) {
    struct traffic_row *row = find(traffic, destination, address);
    if (!row) {
        bool is_full = traffic->count == TRAFFIC_MAX;
        AUTO_FREE char *destination_copy = strdup(is_full ? "others" : destination);
        AUTO_FREE char *address_copy = strdup(is_full ? "" : address);
        if (!destination_copy || !address_copy || !(row = LIST_ADD(traffic)))
            return -ENOMEM;
        *row = (struct traffic_row){TAKE(destination_copy), TAKE(address_copy)};
    }
    row->connections++;
    return (int)(row - traffic->items);
}

json_t *traffic_json(const struct traffic *traffic) {
    AUTO_JSON json_t *array = json_array();
    FOR_EACH(row, traffic) {
        json_t *object =
            json_pack("{s:s, s:s?, s:I, s:I, s:I}", "destination", row->destination, "address",
                      *row->address ? row->address : NULL, "count", (json_int_t)row->connections,
                      "bytes_sent", (json_int_t)row->sent, "bytes_received", (json_int_t)row->received);
        if (json_append(array, object) < 0)
            return NULL;
    }
    return TAKE(array);
}

void traffic_free(struct traffic *traffic) {
    FOR_EACH(row, traffic) {
        free(row->destination);
        free(row->address);
    }
    free(traffic->items);
    *traffic = (struct traffic){0};
}
