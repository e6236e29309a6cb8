/* The wake-up of src/backends/shm/ring.c: one direction of a ring, whose two ends sleep when they
 * can do nothing. Each statement is one sequentially consistent access. The model checks that in any
 * order every byte arrives in sequence, and that neither end sleeps for ever, which spin would report
 * as an invalid end state. Each macro below adds a bug that the check must find.
 *
 * BUG_NO_RECHECK:  an end goes to sleep without looking at the ring again.
 * BUG_STORE_LATE:  the position becomes visible after the look at the sleeper, as it could with a
 *                  release store.
 * BUG_DRAIN_LATE:  an end empties its doorbell after looking at the ring again. */
#define SIZE 2
#define TOTAL 5
#define SENDER 0
#define RECEIVER 1

byte ring[SIZE];
byte position[2];
bit asleep[2];
byte doorbell[2];

#define room (position[SENDER] - position[RECEIVER] < SIZE)
#define waiting (position[SENDER] != position[RECEIVER])

inline publish(me)
{
#ifndef BUG_STORE_LATE
    position[me]++;
#endif
    seen = asleep[1 - me];
#ifdef BUG_STORE_LATE
    position[me]++;
#endif
    if
    :: seen -> atomic { seen = asleep[1 - me]; asleep[1 - me] = 0 }
    :: else
    fi;
    if
    :: seen -> doorbell[1 - me]++
    :: else
    fi
}

inline park(me, ready)
{
#ifndef BUG_DRAIN_LATE
    doorbell[me] = 0;
#endif
    asleep[me] = 1;
    if
#ifndef BUG_NO_RECHECK
    :: ready -> asleep[me] = 0
#endif
    :: else ->
#ifdef BUG_DRAIN_LATE
        doorbell[me] = 0;
#endif
        if
        :: doorbell[me] > 0
        :: spurious -> spurious = 0
        fi
    fi
}

active proctype sender()
{
    bit seen, spurious = 1;
    do
    :: position[SENDER] == TOTAL -> break
    :: else ->
        if
        :: room -> ring[position[SENDER] % SIZE] = position[SENDER] + 1; publish(SENDER)
        :: else -> park(SENDER, room)
        fi
    od
}

active proctype receiver()
{
    bit seen, spurious = 1;
    do
    :: position[RECEIVER] == TOTAL -> break
    :: else ->
        if
        :: waiting ->
            assert(ring[position[RECEIVER] % SIZE] == position[RECEIVER] + 1);
            publish(RECEIVER)
        :: else -> park(RECEIVER, waiting)
        fi
    od
}
