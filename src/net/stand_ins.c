#include "net/stand_ins.h"

#include "net/listen_sockets.h"

/* Below it is the sandbox's own address. */
#define FIRST 0x100

int stand_in_for(struct strings *names, const char *name, struct address *address) {
    size_t index = 0;
    while (index < names->count && !streq(names->items[index], name))
        index++;
    if (index == names->count)
        TRY(index == STAND_INS_MAX ? -ENOSPC : strings_add(names, name));
    *address = STAND_IN_RANGE.first;
    address->bytes[14] = (FIRST + index) >> 8;
    address->bytes[15] = (FIRST + index) & 0xff;
    return 0;
}

const char *stand_in_name(const struct strings *names, struct address address) {
    size_t index = (size_t)(address.bytes[14] << 8 | address.bytes[15]) - FIRST;
    return range_holds(STAND_IN_RANGE, address) && index < names->count ? names->items[index] : NULL;
}
