/* What a sandbox's find and stat may print for `list_files`. */
#include "fuzz.h"
#include "serve/listing.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer printed = {0}, answer = {0};
    buffer_add(&printed, data, size);
    if (helper_call_here(listing_main, &printed, &answer, &(struct error){0}) < 0)
        return 0;
    AUTO_JSON json_t *files = json_loadb(answer.data, answer.size, 0, NULL);
    require(json_is_array(files));
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = json_get_text(json_array_get(files, i), "path");
        require(*path && *path != '/' && !after_prefix(path, "../") && !strstr(path, "/../"));
    }
    return 0;
}
