#include "net/ucx_syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define SEPARATORS ",;" BLANKS

bool tow_ucx_list_excludes(const char *list)
{
    return list[strspn(list, BLANKS)] == '^';
}

/* Reads a decimal number and moves `*text` past it. */
static bool take_number(const char **text, unsigned long *number)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoul(*text, &end, 10);
    *text = end;
    return true;
}

/* Whether `*item` starts with a range and `*name` with a number in that range. It advances both. */
static bool take_range(const char **item, const char **name)
{
    unsigned long first, last, number;
    return *(*item)++ == '[' && take_number(item, &first) && *(*item)++ == '-' &&
           take_number(item, &last) && *(*item)++ == ']' && take_number(name, &number) &&
           first <= number && number <= last;
}

static bool stands_for(const char *item, const char *end, const char *name)
{
    while (item < end) {
        if (*item == '[' ? !take_range(&item, &name) : *item++ != *name++)
            return false;
    }
    return *name == '\0' || *name == ':';
}

bool tow_ucx_list_names(const char *list, const char *name)
{
    if (tow_ucx_list_excludes(list))
        list = strchr(list, '^') + 1;
    while (*(list += strspn(list, SEPARATORS))) {
        const char *end = list + strcspn(list, SEPARATORS);
        if (stands_for(list, end, name))
            return true;
        list = end;
    }
    return false;
}

/* UCX takes "^all" for "all" too. */
bool tow_ucx_list_allows(const char *list, const char *name)
{
    return tow_ucx_list_names(list, "all") ||
           tow_ucx_list_names(list, name) != tow_ucx_list_excludes(list);
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t size = strlen(text); size && isspace((unsigned char)text[size - 1]);)
        text[--size] = '\0';
    return text;
}

/* The end of the first KEY=value. A comma that no other key follows belongs to the value. */
static char *end_of_pair(char *text)
{
    for (text += strcspn(text, ",;"); *text == ',' && text[1 + strcspn(text + 1, ",;=")] != '=';)
        text += 1 + strcspn(text + 1, ",;");
    return text;
}

bool tow_ucx_pair_next(char **cursor, const char **key, const char **value)
{
    char *pair = *cursor;
    if (!pair)
        return false;
    char *end = end_of_pair(pair);
    *cursor = *end ? end + 1 : NULL;
    *end = '\0';
    char *equals = strchr(pair, '=');
    if (equals)
        *equals = '\0';
    *value = equals ? trim(equals + 1) : NULL;
    pair = trim(pair);
    for (char *letter = pair; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    *key = pair + (strncmp(pair, "UCX_", 4) == 0 ? 4 : 0);
    return true;
}
