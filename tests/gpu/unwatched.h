/* Tests may move the same payload bytes from several threads, so the doubles hide payloads from
 * ThreadSanitizer. */
#pragma once

#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#define unwatched_begin() AnnotateIgnoreWritesBegin(__FILE__, __LINE__)
#define unwatched_end() AnnotateIgnoreWritesEnd(__FILE__, __LINE__)
#else
#define unwatched_begin() ((void)0)
#define unwatched_end() ((void)0)
#endif
