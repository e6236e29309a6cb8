#include "support/member.h"

#include "base/error.h"
#include "lists/envelope.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE (4 * KIB)
#define NAME_ROOM (TOW_NAME_MAX + 1)

struct member member_open(const char *name, const tow_setting *settings)
{
    struct member member = {.page = pages_map(PAGE)};
    tow_text_copy(member.page, NAME_ROOM, name);
    assert_ok(tow_agent_create(name, SETTINGS({"threads", "1"}), &member.agent));
    assert_ok(tow_register(member.agent, member.page, PAGE, 0));
    assert_ok(tow_discovery_create(member.agent, settings, &member.discovery));
    return member;
}

void member_close(struct member *member)
{
    tow_discovery_destroy(member->discovery);
    assert_ok(tow_agent_destroy(member->agent));
    munmap(member->page, PAGE);
}

tow_status member_flush(const struct member *member)
{
    return tow_discovery_flush(member->discovery, 2 * PATIENCE_MS);
}

tow_list *member_grow(const struct member *member, size_t count)
{
    tow_list *list = list_of((uintptr_t)pages_map(128 * count), 64, 128, count);
    assert_ok(tow_register_list(member->agent, list, 0));
    return list;
}

tow_bytes member_export_padded(const struct member *member, size_t padding)
{
    tow_bytes blob = {0};
    struct tow_writer out = {0};
    assert_ok(tow_metadata_export(member->agent, &blob));
    struct tow_reader in = tow_reader_of(blob.data, blob.size);
    tow_envelope_enter(&in);
    struct tow_reader name = tow_field_get(&in, "Agent");
    char *noise = pages_map(padding);
    random_fill(noise, padding);
    tow_envelope_begin(&out);
    tow_field_put(&out, "Agent", name.data, name.size);
    tow_field_put_u64(&out, "Conns", tow_field_get_u64(&in, "Conns") + 1);
    tow_field_put_text(&out, "t", "OTHER");
    tow_field_put(&out, "c", noise, padding);
    tow_put(&out, in.data, in.size);
    munmap(noise, padding);
    tow_bytes_free(&blob);
    assert_ok(tow_writer_finish(&out, TOW_OK, &blob));
    return blob;
}

void member_publish(const struct member *member, const char *label, const tow_bytes *blob)
{
    assert_ok(tow_discovery_publish(member->discovery, label, blob));
    assert_ok(member_flush(member));
}

void member_unpublish(const struct member *member)
{
    assert_ok(tow_discovery_unpublish(member->discovery));
    assert_ok(member_flush(member));
}

tow_status member_try_look_up(const struct member *member, const char *peer, const char *label)
{
    assert_ok(tow_discovery_lookup(member->discovery, peer, label));
    return member_flush(member);
}

void member_look_up(const struct member *member, const char *peer, const char *label)
{
    assert_ok(member_try_look_up(member, peer, label));
    assert_true(member_knows(member, peer));
}

bool member_knows(const struct member *member, const char *peer)
{
    return tow_peer_check(member->agent, peer, NULL) == TOW_OK;
}

void member_await(const struct member *member, const char *peer, bool known)
{
    /* Slower than wait_until(), since dozens of processes may be doing this at once. */
    for (uint64_t end = tow_deadline(PATIENCE_MS); member_knows(member, peer) != known;) {
        assert_true(tow_now() < end);
        usleep(5000);
    }
}

void member_read(const struct member *member, const char *peer, uint64_t address)
{
    char *into = member->page + NAME_ROOM;
    tow_list *local = list_of((uintptr_t)into, NAME_ROOM, 0, 1);
    tow_list *remote = list_of(address, NAME_ROOM, 0, 1);
    tow_request *request = NULL;
    assert_ok(tow_request_create(member->agent, TOW_READ, local, peer, remote, 0, &request));
    assert_true(tow_request_post(request) >= 0);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_string_equal(into, peer);
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

struct child child_start(const char *role, const char *name)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    struct child child = {fork(), ends[0]};
    if (child.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (dup2(ends[1], CHILD_SOCKET) == CHILD_SOCKET)
            execl("/proc/self/exe", "child", role, name, NULL);
        _exit(127);
    }
    assert_true(child.pid > 0);
    close(ends[1]);
    return child;
}

void tell(int fd, uint64_t word)
{
    assert_int_equal(send(fd, &word, sizeof(word), MSG_NOSIGNAL), sizeof(word));
}

uint64_t hear(int fd)
{
    uint64_t word = 0;
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN}, 1, 6 * PATIENCE_MS), 1);
    assert_int_equal(recv(fd, &word, sizeof(word), MSG_WAITALL), sizeof(word));
    return word;
}

static int reap(struct child *child)
{
    int status = -1;
    waitpid(child->pid, &status, 0);
    close(child->fd);
    return status;
}

void child_finish(struct child *child)
{
    assert_int_equal(reap(child), 0);
}

void child_kill(struct child *child)
{
    kill(child->pid, SIGKILL);
    reap(child);
}

size_t running_threads(void)
{
    size_t count = 0;
    DIR *directory = opendir("/proc/self/task");
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    if (directory)
        closedir(directory);
    return count;
}
