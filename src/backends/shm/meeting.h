/* Where agents of one host find each other's sockets: by an abstract name, which reaches across one
 * network namespace, and optionally in a directory, which reaches whoever has it mounted. */
#ifndef TOW_BACKENDS_SHM_MEETING_H
#define TOW_BACKENDS_SHM_MEETING_H

#include "net/net.h"

struct tow_meeting {
    uint64_t incarnation;
    int directory; /* or -1 */
};

enum tow_meeting_place {
    TOW_IN_NETWORK,
    TOW_IN_DIRECTORY
};

void tow_meeting_init(struct tow_meeting *meeting, uint64_t incarnation);

/* `directory` may be NULL. Removes the sockets that dead agents have left in it. */
tow_status tow_meeting_open(struct tow_meeting *meeting, const char *directory);
void tow_meeting_close(struct tow_meeting *meeting);

/* Leaves `*fd` alone if there is no such place. */
tow_status tow_meeting_listen(const struct tow_meeting *meeting, enum tow_meeting_place place,
                              int *fd);

/* Connects to a peer, which needs nothing from it and is the one sure test of being on its host.
 * `address` is good until the meeting is closed. */
tow_status tow_meeting_knock(const struct tow_meeting *meeting, uint64_t incarnation,
                             struct tow_address *address, int *fd);

#endif
