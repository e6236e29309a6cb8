/* The host memory that Towline allocates. */
#pragma once

#include "spi/device.h"

/* The operations of struct tow_device. */
tow_status tow_host_alloc(struct tow_wish *wish, void **address);
tow_status tow_host_free(void *address);
uint64_t tow_host_identify(uint64_t address, char *name, size_t size);
tow_status tow_host_advise(uint64_t address, uint64_t length, tow_advice advice);

/* For fresh, aligned memory: private if `fd` is -1, and otherwise that file's from `offset`. */
void tow_host_prefer_huge_pages(char *address, size_t size, int fd, uint64_t offset);

/* Adds to `facts` if the range lies in one allocation. */
void tow_host_recognise(uint64_t address, uint64_t length, struct tow_facts *facts);
