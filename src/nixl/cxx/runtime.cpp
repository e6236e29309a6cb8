/* libnixl_common.so, which all the other libraries load. NVIDIA's libraries carry pieces of a
 * newer libstdc++ than many systems have, and programs that were linked with them take those
 * pieces from there. */
#include <algorithm>
#include <cstring>
#include <ios>
#include <new>
#include <vector>

/* From GCC 13 on, a program leaves it to a library to construct std::cout. */
static const std::ios_base::Init streams; // NOLINT(cert-err58-cpp)

void tow_replace_in_place(
    void *string, char *at, size_t size, const char *with, size_t new_size,
    size_t tail) __asm__("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcE"
                         "E15_M_replace_coldEPcmPKcmm");
[[noreturn]] void tow_throw_bad_length() __asm__("_ZSt28__throw_bad_array_new_lengthv");

/* std::string::_M_replace_cold(): replaces `size` bytes, which `tail` more follow, with others of
 * the same string. */
void tow_replace_in_place(void *string, char *at, size_t size, const char *with, size_t new_size,
                          size_t tail)
{
    const std::vector<char> kept(with, with + new_size);
    memmove(at + new_size, at + size, tail);
    std::copy(kept.begin(), kept.end(), at);
}

void tow_throw_bad_length()
{
    throw std::bad_array_new_length();
}
