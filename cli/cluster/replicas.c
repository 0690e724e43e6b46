/* Checks that the ranks divide evenly among the replicas. */
#include "cli/cluster/replicas.h"

bool ranks_divide(troupe_options *options, uint32_t count, const char *source, const char *remedy,
                  struct failure *failure)
{
    uint32_t replicas = options->replicas ? options->replicas : 1;
    if (count % replicas != 0)
        return fail_usage(failure, "--replicas is %u, but %s. Give a number that divides them",
                          replicas, source);
    if (options->tensor_parallel && options->tensor_parallel != count / replicas)
        return fail_usage(failure,
                          "--tensor-parallel is %u, but %s, which is %u for each replica. Leave it "
                          "out%s",
                          options->tensor_parallel, source, count / replicas, remedy);
    options->tensor_parallel = count / replicas;
    return true;
}
