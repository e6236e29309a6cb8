/* cuFile's handle of a file, which lasts as long as the file's registration. */
#include "backends/cufile/driver.h"

#include "base/os.h"

#include <fcntl.h>

struct attachment {
    struct tow_file_guest guest;
    void *handle;
    char refusal[TOW_MESSAGE_SIZE]; /* why `handle` is NULL */
};

static void detach(struct tow_file_guest *guest)
{
    struct attachment *attachment = TOW_CONTAINER(guest, struct attachment, guest);
    if (attachment->handle)
        tow_cufile.cuFileHandleDeregister(attachment->handle);
    tow_close(&guest->fd);
    free(attachment);
}

/* cuFile registers a descriptor only once, and goes on using it after the call. A descriptor of the
 * caller's may be in several regions and may be closed at any time, so cuFile gets a duplicate. */
static tow_status enrol(struct tow_file *file, struct attachment *attachment)
{
    tow_status status = tow_file_check(file, tow_now());
    if (status != TOW_OK || (status = tow_file_check_room(file)) != TOW_OK)
        return status;
    if (!file->owned && (attachment->guest.fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return tow_fail_errno(TOW_ERR_IO, errno, "cannot duplicate the descriptor of %s",
                              file->path);
    struct tow_cufile_descriptor descriptor = {.type = TOW_CU_FILE_HANDLE_TYPE_OPAQUE_FD};
    descriptor.handle.fd = file->owned ? file->fd : attachment->guest.fd;
    if (tow_cufile_call(cuFileHandleRegister, &attachment->handle, &descriptor) == TOW_OK)
        return TOW_OK;
    attachment->handle = NULL;
    tow_set_error("cuFile refuses %s: %s", file->path, tow_last_error());
    tow_text_copy(attachment->refusal, sizeof(attachment->refusal), tow_last_error());
    return TOW_OK;
}

static tow_status attach(struct tow_file *file)
{
    struct attachment *attachment = malloc(sizeof(*attachment));
    if (!attachment)
        return tow_fail_memory();
    *attachment = (struct attachment){{detach, -1}};
    tow_status status = enrol(file, attachment);
    if (status == TOW_OK)
        atomic_store(&file->guest, &attachment->guest);
    else
        detach(&attachment->guest);
    return status;
}

tow_status tow_cufile_handle_find(struct tow_file *file, void **handle)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!file->guest) {
        pthread_mutex_lock(&lock);
        tow_status status = file->guest ? TOW_OK : attach(file);
        pthread_mutex_unlock(&lock);
        if (status != TOW_OK)
            return status;
    }
    const struct attachment *attachment =
        TOW_CONTAINER(atomic_load(&file->guest), struct attachment, guest);
    *handle = attachment->handle;
    return *handle ? TOW_OK : tow_fail(TOW_ERR_UNSUPPORTED, "%s", attachment->refusal);
}
