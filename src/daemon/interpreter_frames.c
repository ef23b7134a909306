#include "base/json.h"
#include "base/text.h"
#include "daemon/interpreter.h"

#define MAX_IMAGES 32
#define MAX_IMAGE_BYTES (12 * MIB)
#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"

static int take_image(struct cell *cell, struct reader image) {
    AUTO(buffer_free) struct buffer encoded = {0};
    if (image.left < strlen(PNG_SIGNATURE) || memcmp(image.data, PNG_SIGNATURE, strlen(PNG_SIGNATURE)) != 0 ||
        json_array_size(cell->images) == MAX_IMAGES || cell->image_bytes + image.left > MAX_IMAGE_BYTES) {
        cell->lacks_images = true;
        return 0;
    }
    cell->image_bytes += image.left;
    text_add_base64(&encoded, image.data, image.left);
    return buffer_status(&encoded) ?: json_append(cell->images, json_string(encoded.data));
}

int interpreter_take_frame(void *owner, struct frame *frame) {
    struct interpreter *interpreter = owner;
    struct cell *cell = interpreter->cell;
    unsigned part = frame->type;
    if (!cell || frame->id != interpreter->number || frame->streams.count || part > CELL_DONE)
        return -EBADMSG;
    if (part == CELL_IMAGE)
        return take_image(cell, frame->payload);
    if (part < CELL_TEXTS) {
        capture_add(&cell->texts[part], frame->payload.data, frame->payload.left);
        return 0;
    }
    cell->status = read_u8(&frame->payload);
    cell->is_done = interpreter->has_variables = true;
    interpreter->cell = NULL;
    return 0;
}
