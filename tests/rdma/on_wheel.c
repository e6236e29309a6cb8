/* Lets the conformance suite run on the wheel's libtowline.so.0, which keeps the last error to
 * itself. The suite sets that error to what a peer has reported, and run.sh sends that call here.
 */
#include "towline/log.h"

void relay_error(const char *format, const char *text);

/* The complaint about a level that does not exist quotes the text. */
void relay_error(const char *format, const char *text)
{
    tow_log_set_level(text);
}
