# The deterministic simulator, and the proof that it can fail: copies of it with a bug planted in
# the engine, each of which must be caught for the right reason.

file(GLOB simulator_sources CONFIGURE_DEPENDS tests/simulator/*.c)
add_library(simulator_core OBJECT ${simulator_sources})
target_link_libraries(simulator_core PUBLIC test_support troupe_actors)
target_link_options(simulator_core INTERFACE LINKER:--wrap=sched_yield,--wrap=channel_send)

add_executable(simulator)
target_link_libraries(simulator PRIVATE simulator_core)
if(TROUPE_SANITIZE)
    add_test(NAME simulator COMMAND simulator 1000)
else()
    add_test(NAME simulator COMMAND simulator 5000)
endif()
set_tests_properties(simulator PROPERTIES TIMEOUT 600)
# Too rare for those seeds: a rank's answer from before a loss reaches the group that formed after
# it, and a replica is lost when it has only later choices, none of which waits yet. A bug is
# planted for each below, so a change that takes either seed elsewhere shows.
add_test(NAME simulator_stale_epoch COMMAND simulator 1 5015)
add_test(NAME simulator_stranded_later_choices COMMAND simulator 1 137337)

# The altered file is linked ahead of the library, and so takes the place of the real one.
# A last argument names the one seed that must catch it.
function(plant_bug name file right wrong diagnosis)
    set(seeds 5000)
    if(ARGN)
        set(seeds 1 ${ARGN})
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} source)
    string(REPLACE "${right}" "${wrong}" altered "${source}")
    if(altered STREQUAL source)
        message(FATAL_ERROR "Cannot plant ${name}: ${file} no longer holds \"${right}\"")
    endif()
    file(GENERATE OUTPUT planted/${name}.c CONTENT "${altered}")
    add_executable(planted_${name} ${PROJECT_BINARY_DIR}/planted/${name}.c)
    target_link_libraries(planted_${name} PRIVATE simulator_core)
    set_target_properties(planted_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY planted
        EXPORT_COMPILE_COMMANDS OFF)
    add_test(NAME simulator_catches_${name} COMMAND planted_${name} ${seeds})
    set_tests_properties(simulator_catches_${name} PROPERTIES TIMEOUT 600
        PASS_REGULAR_EXPRESSION "FAILED at move [0-9]+: ${diagnosis}")
endfunction()

if(TROUPE_SANITIZE)
    return()
endif()

# ---- Messages and deadlines ----
plant_bug(missed_wake_up actors/channel.c
    "doorbell_ring(" "if (message.kind != MESSAGE_RECYCLE) doorbell_ring(" "stuck")
plant_bug(full_ring_wait actors/wiring.c "2 * requests + steps" "requests + steps" "full ring")
plant_bug(lost_cancel actors/scheduler/scheduler.c "error = &request_cancelled" "(void)0" "ignored")
plant_bug(lost_stop actors/scheduler/scheduler.c
    "run_queue_finish(&state->sequences[message.stop.choice])" "(void)0" "ignored")
plant_bug(missed_deadline actors/scheduler/scheduler.c
    "return deadline_ns" "return deadline_ns | ACTOR_IDLE" "ignored")
plant_bug(early_deadline actors/scheduler/request_table.c
    "request_deadline_ns(state->request, from_ns)" "(int64_t)from_ns"
    "request [0-9]+ failed for no reason")
plant_bug(tokenized_after_cancel actors/tokenizer/tokenizer.c
    "pending_refuse(tokenizer, pending, &request_cancelled)" "(void)0" "ignored")
plant_bug(held_grammar actors/scheduler/scheduler.c
    "if (finish.request->grammar)" "if (finish.request->grammar && !finish.error)" "stuck")
plant_bug(stale_mask actors/scheduler/run_queue.c
    "sequence->mask = NULL" "(void)0" "(wrong output|request)")

# ---- Fairness ----
plant_bug(starved_request actors/scheduler/request_table.c
    "(int64_t)state->request->arrival_ns + delay_ns" "delay_ns" "starved")
plant_bug(crowded_tenant actors/scheduler/policy/victims.c
    "share_load(other) + 2" "share_load(other) + 3" "unfair")
plant_bug(endless_backfill actors/scheduler/policy/backfill.c
    "return newest_backfilled(queue)" "return (void)newest_backfilled, NULL" "overtaken")

# ---- Blocks, the prefix cache and swap ----
plant_bug(leaked_block memory/kv_cache.c
    "block_drop(cache, table->blocks[table->settled])" "(void)0" "blocks do not add up")
plant_bug(early_free actors/scheduler/kv_client.c
    "sequence->steps_in_flight > 0" "sequence->steps_in_flight > 1" "early free")
plant_bug(late_free actors/scheduler/kv_client.c "finished_add(client, BLOCKS_RELEASE)"
    "finished_add(client, BLOCKS_FREE_SWAP), finished_add(client, BLOCKS_RELEASE)"
    "a sequence still holds blocks")
plant_bug(stale_prefix memory/prefix_index.c
    "entry->parent.low == prefix->low" "true" "wrong output")
plant_bug(stale_penalties actors/scheduler/run_queue.c
    "sequence->counts_loaded = false" "(void)0" "wrong output")
plant_bug(lost_swap_block actors/kv_manager/kv_manager.c
    "i >= skipped" "i > skipped" "wrong output")
plant_bug(cached_nan actors/scheduler/kv_client.c
    "MIN(sequence->committed,"
    "MIN(sequence->steps_in_flight ? sequence->committed : sequence->planned,"
    "KV that gave non-finite logits")

# ---- RECOMPUTE and SWAP_IN ----
plant_bug(silent_recompute actors/scheduler/kv_client.c
    "== RESUME_NONE ? BLOCKS_ADMIT" "== RESUME_NONE || !sequence->swap.tokens ? BLOCKS_ADMIT"
    "unannounced: request [0-9]+ computes")
plant_bug(silent_recompute_after_loss actors/scheduler/run_queue.c
    "RESUME_RANK_LOST;\n        run_queue_return" "RESUME_NONE;\n        run_queue_return"
    "unannounced: request [0-9]+ computes")
plant_bug(silent_swap_in actors/kv_manager/kv_manager.c
    "request->swap, 0, true);" "request->swap, 0, true), manager->copies[0].to_swap = false;"
    "unannounced: swap block")
plant_bug(unreported_move actors/scheduler/run_queue.c
    "each->resume_reason = RESUME_MOVED" "(void)0" "wrong reason")

# ---- Lost ranks and replicas ----
plant_bug(stale_cache_after_loss actors/kv_manager/kv_manager.c
    "kv_cache_invalidate(&manager->cache)" "(void)0" "wrong output")
plant_bug(stale_epoch actors/coordinator/coordinator.c " || message.epoch != c->epoch" ""
    "(a phase was skipped|a dropped step finished)" 5015)
plant_bug(unwatched_step actors/coordinator/coordinator.c
    "c->state == GROUP_READY ? c->due_ns" "c->state == GROUP_READY ? CLOCK_NEVER"
    "(stuck|starved)")
plant_bug(stranded_request actors/scheduler/scheduler.c
    "router_balance(&scheduler->router)" "(void)0" "stranded")
plant_bug(moved_swap actors/scheduler/run_queue.c
    " || each->swap.tokens > 0" "" "(wrong output|stuck|a copy)")
plant_bug(stranded_later_choices actors/scheduler/policy/router.c
    "unfinished > 0; to++" "waiting_count > 0; to++" "stranded" 137337)
plant_bug(endless_retry actors/scheduler/policy/crash_isolation.c
    "request_fail(sequence, error)" "(void)request_fail, (void)error" "retried")
plant_bug(isolated_together actors/scheduler/policy/crash_isolation.c
    "isolation.alone ? sequence == isolation.alone" "true ? true"
    "request [0-9]+ failed for no reason")
plant_bug(replica_stays_away actors/coordinator/forming.c
    " || c->config->limits.replicas == 1" " || true" "stuck")

# ---- Drafts ----
plant_bug(cached_draft actors/scheduler/step_results.c
    "sequence->planned -= token == PLAN_TOKEN_REJECTED"
    "if (token == PLAN_TOKEN_REJECTED) sequence->planned--, sequence->committed = sequence->length"
    "(wrong output|a running step writes to shared)")
plant_bug(hoarded_block actors/kv_manager/kv_manager.c
    "drafts_recall(manager, batch)" "(void)drafts_recall" "hoarded")
plant_bug(step_behind_drafts actors/scheduler/replica.c
    "!has_drafts_in_flight(replica)" "(has_drafts_in_flight(replica), true)" "planned blind")
plant_bug(stale_draw_key actors/scheduler/planner.c
    "draw_key(seed, sequence->choice," "draw_key(seed, 0," "wrong output")
plant_bug(draft_past_min_tokens actors/scheduler/policy/drafts.c
    "min_tokens - output_count - 1" "min_tokens - output_count" "wrong output")
