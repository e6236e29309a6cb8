/* NIXL's tagged fields, from libserdes.so. Fields are read in the order in which they were added.
 */
#ifndef TOWLINE_NIXL_SERDES_H
#define TOWLINE_NIXL_SERDES_H

#include "nixl_types.h"

#include <sys/types.h>

class nixlSerDes
{
  public:
    nixlSerDes();

    nixl_status_t addStr(const std::string &tag, const std::string &text);
    nixl_status_t addBuf(const std::string &tag, const void *bytes, ssize_t size);
    std::string exportStr() const;

    /* Starts reading what exportStr() gave. NIXL_ERR_MISMATCH for anything else. */
    nixl_status_t importStr(const std::string &exported);

    /* Takes the next field. If that is cut short or has another tag, it stays and the result is
     * empty. */
    std::string getStr(const std::string &tag);

    /* Takes the next field, which must have that tag and size. Otherwise it stays, and the result
     * is NIXL_ERR_MISMATCH. */
    nixl_status_t getBuf(const std::string &tag, void *bytes, ssize_t size);

    /* The size of the next field, or -1 if that is cut short or has another tag. */
    ssize_t getBufLen(const std::string &tag) const;

    static std::string _bytesToString(const void *bytes, ssize_t size);
    static void _stringToBytes(void *bytes, const std::string &text, ssize_t size);

  private:
    std::string fields;
    ssize_t position;
    [[maybe_unused]] int padding = 0; /* to the size of NIXL's class */
};

#endif
