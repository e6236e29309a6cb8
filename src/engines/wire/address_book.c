#include "engines/wire/address_book.h"

#include "base/error.h"

enum {
    UNLISTED_MAX = 64
};

void tow_address_book_init(struct tow_address_book *book)
{
    *book = (struct tow_address_book){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void tow_address_book_destroy(struct tow_address_book *book)
{
    pthread_mutex_destroy(&book->lock);
    free(book->at);
}

/* Returns the index of `wanted`, or `count` if it is not there. */
static size_t find(const union tow_ip *all, size_t count, const union tow_ip *wanted)
{
    size_t i = 0;
    while (i < count && !tow_ip_equal(&all[i], wanted))
        i++;
    return i;
}

static void move_to_front(union tow_ip *all, size_t number)
{
    union tow_ip moved = all[number];
    memmove(all + 1, all, number * sizeof(*all));
    all[0] = moved;
}

tow_status tow_address_book_update(struct tow_address_book *book, const struct tow_ips *listed)
{
    size_t count = listed->count, room = count + UNLISTED_MAX;
    union tow_ip *fresh = malloc(room * sizeof(*fresh));
    if (!fresh)
        return tow_fail_memory();
    for (size_t i = 0; i < count; i++)
        fresh[i] = listed->at[i];
    pthread_mutex_lock(&book->lock);
    size_t proven = book->is_proven ? find(fresh, count, book->at) : count;
    book->is_proven = proven < count;
    if (book->is_proven)
        move_to_front(fresh, proven);
    for (size_t i = 0; i < book->count && count < room; i++) {
        bool in_place = i < listed->count && tow_ip_equal(&fresh[i], &book->at[i]);
        if (!in_place && find(fresh, count, &book->at[i]) == count)
            fresh[count++] = book->at[i];
    }
    bool same = count == book->count;
    for (size_t i = 0; same && i < count; i++)
        same = tow_ip_equal(&fresh[i], &book->at[i]);
    book->edition += !same;
    free(book->at);
    book->at = fresh;
    book->count = count;
    book->listed = listed->count;
    pthread_mutex_unlock(&book->lock);
    return TOW_OK;
}

bool tow_address_book_get(struct tow_address_book *book, size_t number, struct tow_address *address,
                          enum tow_standing *standing)
{
    pthread_mutex_lock(&book->lock);
    bool found = number < book->count;
    if (found)
        *address = tow_address_of_ip(&book->at[number]);
    if (book->is_proven)
        *standing = number == 0 ? TOW_PROVEN : TOW_DOUBTFUL;
    else
        *standing = number < book->listed ? TOW_LISTED : TOW_DOUBTFUL;
    pthread_mutex_unlock(&book->lock);
    return found;
}

void tow_address_book_prove(struct tow_address_book *book, const struct tow_address *address)
{
    pthread_mutex_lock(&book->lock);
    size_t number = find(book->at, book->count, &address->ip);
    if (number < book->count) {
        move_to_front(book->at, number);
        book->is_proven = true;
        book->edition += number != 0;
    }
    pthread_mutex_unlock(&book->lock);
}
