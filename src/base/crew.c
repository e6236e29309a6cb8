#include "base/crew.h"

#include "base/codec.h"
#include "base/error.h"

static void *serve(void *arg)
{
    struct tow_crew *crew = arg;
    pthread_mutex_lock(crew->lock);
    for (;;) {
        crew->called = false;
        while (crew->work(crew))
            continue;
        if (crew->stopping)
            break;
        crew->idle++;
        pthread_cond_wait(&crew->wake, crew->lock);
        crew->idle--;
    }
    pthread_mutex_unlock(crew->lock);
    return NULL;
}

void tow_crew_init(struct tow_crew *crew, const char *name, pthread_mutex_t *lock,
                   bool (*work)(struct tow_crew *))
{
    *crew = (struct tow_crew){
        .name = name, .lock = lock, .work = work, .wake = PTHREAD_COND_INITIALIZER};
}

static tow_status hire(struct tow_crew *crew)
{
    if (!tow_grow(&crew->threads, &crew->capacity, crew->count + 1, sizeof(*crew->threads)))
        return tow_fail_memory();
    tow_status status = tow_thread_start(&crew->threads[crew->count], crew->name, serve, crew);
    crew->called = status == TOW_OK;
    crew->count += status == TOW_OK;
    return status;
}

tow_status tow_crew_start(struct tow_crew *crew, unsigned most)
{
    crew->most = most;
    return crew->count ? TOW_OK : hire(crew);
}

void tow_crew_call(struct tow_crew *crew)
{
    if (crew->called || crew->stopping)
        return;
    if (crew->idle) {
        crew->called = true;
        pthread_cond_signal(&crew->wake);
    } else if (crew->count < crew->most && hire(crew) != TOW_OK) {
        crew->most = crew->count;
    }
}

void tow_crew_stop(struct tow_crew *crew)
{
    pthread_mutex_lock(crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->wake);
    pthread_mutex_unlock(crew->lock);
    for (unsigned i = 0; i < crew->count; i++)
        pthread_join(crew->threads[i], NULL);
    free(crew->threads);
}
