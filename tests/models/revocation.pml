/* The grants and hazards of src/backends/shm/one_sided.h. Two threads of a peer copy chunks of
 * requests that were posted at the start. Meanwhile the owner either deregisters the region and gives
 * its slot to another, or sets a fence. The peer may connect at any moment. Each statement is one
 * sequentially consistent access. The model checks that the owner's call returns, and that nothing
 * is copied after that. Each macro below adds a bug that the check must find.
 *
 * BUG_CHECK_FIRST:  the peer checks the grant before it publishes the hazard.
 * BUG_COUNT_LATE:   the peer counts a hazard as used only after it has checked the grant.
 * BUG_NO_DRAIN:     the owner does not wait for hazards.
 * BUG_LATE_GUEST:   a peer that connects is shown a fence that was read before taking the lock. */
#define THREADS 2
#define CHUNKS 2
#define SERIAL 1

byte grant = SERIAL;
bit fence, shown_fence; /* in the agent's table, and in the page of hazards */
byte hazard[THREADS];
byte used, serials;
bit connected, locked, reused;

#define lock atomic { !locked -> locked = 1 }

active proctype admit()
{
    bit found;
#ifdef BUG_LATE_GUEST
    found = fence;
    lock;
#else
    lock;
    found = fence;
#endif
    shown_fence = found;
    connected = 1;
    locked = 0
}

inline count()
{
    used = (used < _pid -> _pid : used)
}

inline check()
{
    allowed = !shown_fence;
    allowed = allowed && grant == SERIAL
}

active [THREADS] proctype copier()
{
    byte chunk, serial;
    bit allowed;
    connected;
    for (chunk : 1 .. CHUNKS) {
#ifdef BUG_CHECK_FIRST
        check();
#endif
#ifndef BUG_COUNT_LATE
        count();
#endif
        atomic { serials++; serial = serials };
        hazard[_pid - 1] = serial;
#ifndef BUG_CHECK_FIRST
        check();
#endif
#ifdef BUG_COUNT_LATE
        count();
#endif
        if
        :: allowed -> assert(!reused)
        :: else
        fi;
        hazard[_pid - 1] = 0
    }
}

active proctype owner()
{
    byte i, seen, most;
    bit has_guest;
    if
    :: grant = 0
    :: lock; fence = 1; locked = 0;
        lock;
        if
        :: connected -> shown_fence = fence
        :: else
        fi;
        locked = 0
    fi;
    lock; has_guest = connected; locked = 0;
#ifndef BUG_NO_DRAIN
    most = used;
    for (i : 0 .. THREADS - 1) {
        seen = hazard[i];
        !has_guest || i >= most || seen == 0 || hazard[i] != seen
    }
#endif
    reused = 1;
    if
    :: grant == 0 -> grant = SERIAL + 1
    :: else
    fi
}
