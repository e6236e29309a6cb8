/* The turns of a post (see run.h), and the threads that take them. Each function is called under
 * the lock of our set, and may release it for a while. */
#pragma once

#include "tensors/run.h"

/* Makes the plan's legs, leaving out the parties that are shunned. A failure changes nothing. No
 * leg may be running. */
tow_status tow_make_plan(tow_transfer *transfer);

/* Forgets the last post, and makes the transfer count as running. */
void tow_reset_post(tow_transfer *transfer);

/* Then starts the post, with the gate if `is_gated`, and does what is quick. */
void tow_begin_post(tow_transfer *transfer, bool is_gated);

/* Does one piece of a transfer's work, or returns false if there is none. */
bool tow_work(tow_transfer *transfer, bool slow);

/* The work of a set's crew. */
bool tow_work_for_crew(struct tow_crew *crew);

/* Cancels the post that is running, and returns when that has ended. */
void tow_stop(tow_transfer *transfer);

/* Likewise for all the transfers of a set that is closed. */
void tow_stop_all(tow_tensors *set);
