/* A process that hosts a real TCPStore, by running torch_store.py. Only for a private network. */
#pragma once

#include "support/check.h"

/* cmocka's set-up and tear-down for a group. There is no store until "start()" is run. */
int torch_setup(void **state);
int torch_teardown(void **state);

/* Runs a Python expression there, and says whether its value is True. */
bool torch_run(const char *expression);

/* Waits until the expression is True. */
void torch_await(const char *expression);

/* Returns once the process has stopped. */
void torch_freeze(void);
void torch_thaw(void);
