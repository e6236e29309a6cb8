/* exit() waits for the work that no caller waits for while it advances, and no longer. Each case
 * takes seconds of waiting, so it is a child process, and the children run side by side. */
#include "requests/request.h"
#include "schedule/exit_wait.h"
#include "support/pair.h"
#include "support/process.h"
#include "towline/storage.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define LARGE (256 * MIB)
#define LONG_WAIT_US ((TOW_FAREWELL_SILENCE_NS + 2000 * TOW_MS) / 1000)

/* What a child has seen by the time that Towline lets it go. */
static struct report {
    atomic_bool warned;    /* that work is lost */
    atomic_bool outlasted; /* the child was still there after LONG_WAIT_US of slow progress */
} seen;

static void note_warning(void *unused, tow_log_level level, const char *line)
{
    if (level == TOW_LOG_WARN && strstr(line, "the process exits before"))
        seen.warned = true;
}

static void send_report(void)
{
    struct report report = {seen.warned, seen.outlasted};
    channel_send(STDOUT_FILENO, &report, sizeof(report));
}

static void start_thread(void *(*body)(void *))
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, NULL), 0);
    pthread_detach(thread);
}

static enum {
    SOUND,
    SLOW,
    DEAD
} disk;
static atomic_bool disk_is_busy;

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    if (!atomic_exchange(&disk_is_busy, true) && disk == SLOW)
        usleep(LONG_WAIT_US);
    while (disk == DEAD)
        pause();
    return syscall(SYS_pwritev, fd, iovec, count, offset, 0);
}

static tow_request *post_write(const char *path, size_t size, const char *timeout)
{
    const tow_setting settings[] = {{"timeout_ms", timeout}, {0}};
    tow_agent *agent = NULL;
    tow_request *request = NULL;
    tow_list *file = NULL;
    char mode[128], *bytes = memset(pages_map(size), 7, size);
    uint64_t device = 0;
    if (disk != SOUND)
        setenv("TOW_FILE_ENGINE", "threads", 1); /* which calls pwritev() */
    snprintf(mode, sizeof(mode), "rw:%s", path);
    assert_ok(tow_agent_create("writer", settings, &agent));
    assert_ok(tow_register(agent, bytes, size, 0));
    assert_ok(tow_storage_open(agent, TOW_MEM_FILE, mode, 0, &device));
    assert_ok(tow_list_create(TOW_MEM_FILE, &file));
    assert_ok(tow_list_add(file, 0, size, device));
    tow_list *memory = list_of((uintptr_t)bytes, size, 0, 1);
    assert_ok(tow_request_create(agent, TOW_WRITE, memory, NULL, file, 0, &request));
    assert_true(tow_request_post(request) >= 0);
    tow_list_destroy(memory);
    tow_list_destroy(file);
    if (disk != SOUND)
        wait_until(is_set, &disk_is_busy);
    return request;
}

static void write_much(const char *path)
{
    tow_request_detach(post_write(path, LARGE, ""));
}

static void write_to_slow_disk(const char *path)
{
    disk = SLOW;
    tow_request_detach(post_write(path, MIB, "3600000"));
}

static void write_to_dead_disk(const char *path)
{
    disk = DEAD;
    tow_request_detach(post_write(path, MIB, "1000"));
}

/* This is the state in which a signal handler may call exit(). */
static void write_and_keep_the_lock(const char *path)
{
    disk = DEAD;
    tow_request *request = post_write(path, MIB, "3600000");
    struct tow_peer *peer = request->peer;
    tow_request_detach(request);
    tow_peer_lock(peer);
}

static struct pair *early, *late;

static struct pair *open_frozen_pair(void)
{
    struct pair *pair = pair_open("3600000");
    assert_ok(tow_peer_connect(pair->agent, "target"));
    remote_freeze(&pair->target);
    return pair;
}

static void detach_endless_write(struct pair *pair)
{
    tow_request *request = pair_endless(pair, TOW_WRITE, MIB);
    assert_pending(tow_request_post(request));
    tow_request_detach(request);
}

/* Lets a frozen target run for a moment now and then, for LONG_WAIT_US in all. */
static void trickle(struct pair *pair)
{
    const unsigned pause_us = 200000;
    for (unsigned i = 0; i < LONG_WAIT_US / pause_us; i++) {
        usleep(pause_us);
        remote_thaw(&pair->target);
        usleep(1000);
        remote_freeze(&pair->target);
    }
}

static void *trickle_and_fall_silent(void *unused)
{
    trickle(early);
    seen.outlasted = true;
    return NULL;
}

static void write_to_slow_peer(const char *unused)
{
    early = open_frozen_pair();
    detach_endless_write(early);
    start_thread(trickle_and_fall_silent);
}

static void *trickle_and_recover(void *unused)
{
    trickle(early);
    remote_thaw(&early->target);
    return NULL;
}

static void assert_all_delivered(void)
{
    assert_ok(tow_notify_flush(early->agent, 0));
}

static void notify_slow_peer(const char *unused)
{
    static const char note[16 * KIB];
    assert_int_equal(atexit(assert_all_delivered), 0);
    early = open_frozen_pair();
    for (size_t i = 0; i < 48 * MIB / sizeof(note); i++)
        assert_ok(tow_notify(early->agent, "target", note, sizeof(note)));
    start_thread(trickle_and_recover);
}

static bool is_exiting(void *unused)
{
    return tow_exit_has_begun();
}

static void *work_through_the_exit(void *unused)
{
    wait_until(is_exiting, NULL);
    detach_endless_write(late);
    for (;;) {
        assert_ok(tow_notify(late->agent, "target", "x", 1));
        trickle(late);
    }
    return NULL;
}

static void start_work_late(const char *unused)
{
    early = open_frozen_pair();
    late = open_frozen_pair();
    detach_endless_write(early);
    start_thread(work_through_the_exit);
}

static struct scene {
    const char *name;
    void (*play)(const char *path); /* in the child, which then calls exit() */
    size_t written;                 /* what the file must hold afterwards */
    bool warns, outlasts;

    pid_t pid;
    int channel, file;
} scenes[] = {
    {"an_exit_waits_for_a_detached_write", write_much, .written = LARGE},
    {"an_exit_waits_for_a_slow_disk", write_to_slow_disk, .written = MIB},
    {"an_exit_waits_for_slow_notifications", notify_slow_peer},
    {"an_exit_waits_for_a_slow_peer_until_it_falls_silent", write_to_slow_peer, .warns = true,
     .outlasts = true},
    {"an_exit_gives_up_on_a_dead_disk", write_to_dead_disk, .warns = true},
    {"an_exit_gives_up_when_the_workers_are_locked_out", write_and_keep_the_lock, .warns = true},
    {"work_that_starts_during_an_exit_does_not_prolong_it", start_work_late, .warns = true},
};

static int start_children(void **state)
{
    for (struct scene *scene = scenes; scene < scenes + TOW_COUNT(scenes); scene++) {
        char path[64];
        scene->file = memfd_create("file", MFD_CLOEXEC);
        snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), scene->file);
        scene->pid = spawn_self(scene->name, path, 0, &scene->channel);
    }
    return 0;
}

static void check_ending(void **state)
{
    struct scene *scene = *state;
    assert_exits_cleanly(scene->pid);
    tow_bytes sent = channel_receive(scene->channel);
    const struct report *report = sent.data;
    assert_int_equal(report->warned, scene->warns);
    assert_int_equal(report->outlasted, scene->outlasts);
    free(sent.data);

    struct stat about;
    assert_int_equal(fstat(scene->file, &about), 0);
    assert_int_equal(about.st_size, scene->written);
    if (scene->written) {
        char *bytes = mmap(NULL, scene->written, PROT_READ, MAP_SHARED, scene->file, 0);
        assert_true(all_bytes_are(bytes, scene->written, 7));
        munmap(bytes, scene->written);
    }
    close(scene->file);
    close(scene->channel);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "tcp";
    struct CMUnitTest tests[TOW_COUNT(scenes)];
    for (size_t i = 0; i < TOW_COUNT(scenes); i++) {
        if (argc == 3 && strcmp(argv[1], scenes[i].name) == 0) {
            assert_int_equal(atexit(send_report), 0); /* it runs after Towline's handler */
            tow_log_set_handler(note_warning, NULL);
            scenes[i].play(argv[2]);
            exit(0);
        }
        tests[i] = (struct CMUnitTest){scenes[i].name, check_ending, .initial_state = &scenes[i]};
    }
    return cmocka_run_group_tests(tests, start_children, NULL) != 0;
}
