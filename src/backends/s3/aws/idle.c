/* Functions of AWS's network stack and of aws-c-cal that aws-c-auth links to, and that have nothing
 * to do here; see bridge.h. They ignore their arguments, so they are declared without. */
#include "backends/s3/aws/guard.h"

#define ALIAS(name, target) void name(void) __attribute__((alias(#target)))

static void do_nothing(void)
{
}

ALIAS(aws_client_bootstrap_release, do_nothing);
ALIAS(aws_retry_strategy_acquire, do_nothing);
ALIAS(aws_retry_strategy_release, do_nothing);
ALIAS(aws_retry_token_release, do_nothing);
ALIAS(aws_tls_connection_options_clean_up, do_nothing);
ALIAS(aws_tls_connection_options_init_from_ctx, do_nothing);
ALIAS(aws_ecc_key_pair_release, do_nothing);

/* Only Signature Version 4A calls these, which Towline never asks for. */
static void refuse(void)
{
    tow_aws_escape();
}

ALIAS(aws_ecc_key_coordinate_byte_size_from_curve_name, refuse);
ALIAS(aws_ecc_key_pair_acquire, refuse);
ALIAS(aws_ecc_key_pair_new_from_private_key, refuse);
ALIAS(aws_ecc_key_pair_sign_message, refuse);
ALIAS(aws_ecc_key_pair_signature_length, refuse);
