# The deterministic simulator, and the proof that it can fail: copies of it with a bug planted in
# the engine, each of which must be caught for the right reason.

# It has one thread, in which TSan can find nothing.
if(TROUPE_SANITIZE MATCHES thread)
    return()
endif()

file(GLOB simulator_sources CONFIGURE_DEPENDS tests/simulator/*.c)
add_library(simulator_core OBJECT ${simulator_sources})
target_link_libraries(simulator_core PUBLIC test_support troupe_actors)
target_link_options(simulator_core INTERFACE
    LINKER:--wrap=sched_yield,--wrap=channel_send,--wrap=reply_grammar_try)

add_executable(simulator)
target_link_libraries(simulator PRIVATE simulator_core)
add_test(NAME simulator COMMAND simulator 5000)
set_tests_properties(simulator PROPERTIES TIMEOUT 600)

# The altered file is linked ahead of the library, and so takes the place of the real one.
function(plant_bug name file right wrong diagnosis)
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
    add_test(NAME simulator_catches_${name} COMMAND planted_${name} 5000)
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
    "run_queue_end(&state->sequences[message.stop.choice])" "(void)0" "ignored")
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
    "sequence_forget_masks(sequence)" "(void)0" "(wrong output|request|stuck)")

# ---- Fairness ----
plant_bug(starved_request actors/scheduler/request_table.c
    "(int64_t)state->request->arrival_ns + delay_ns" "delay_ns" "starved")
plant_bug(crowded_tenant actors/scheduler/policy/victims.c
    "fair_node_load(other) + 2" "fair_node_load(other) + 3" "unfair")
plant_bug(endless_backfill actors/scheduler/policy/backfill.c
    "return newest_backfilled(queue)" "return (void)newest_backfilled, NULL" "overtaken")

# ---- Blocks, the prefix cache and swap ----
plant_bug(leaked_block memory/kv_cache.c
    "block_drop(kv, table->blocks[--table->held.end])" "table->held.end--" "blocks do not add up")
plant_bug(early_free actors/scheduler/kv_client.c
    "sequence->steps_in_flight > 0" "sequence->steps_in_flight > 1" "early free")
plant_bug(late_free actors/scheduler/kv_client.c "ended_add(client, BLOCKS_RELEASE)"
    "ended_add(client, BLOCKS_FREE_SWAP), ended_add(client, BLOCKS_RELEASE)"
    "a sequence still holds blocks")
plant_bug(stale_prefix memory/kv_cache.c
    "prefix_set(kv, sequence, prefix_from_node(node))"
    "if (i > 0) prefix_set(kv, sequence, prefix_from_node(node))" "wrong output")
plant_bug(matched_by_hash memory/prefix_index.c
    "tokens, token_bytes(index)) == 0" "tokens, 0) == 0" "wrong output")
plant_bug(shared_across_salts memory/prefix_index.c "entry->parent.low == parent.low"
    "(parent.high || entry->parent.low == parent.low)" "request [0-9]+ has the wrong usage")
plant_bug(stale_penalties actors/scheduler/run_queue.c
    "sequence->penalty_counts_uploaded = false" "(void)0" "wrong output")
plant_bug(lost_swap_block actors/kv_manager/swap_space.c
    "sequence->published_blocks, false" "sequence->published_blocks + 1, false" "wrong output")
plant_bug(cached_nan actors/scheduler/kv_client.c
    ".committed = sequence->committed"
    ".committed = sequence->steps_in_flight ? sequence->committed : sequence->planned"
    "KV that gave non-finite logits")

# ---- Windows and several caches ----
plant_bug(freed_inside_window actors/kv_manager/reserve.c
    "request->settled," "MIN(request->settled + 1, request->target_length),"
    "(early free|wrong output|a running step writes to shared)")
plant_bug(window_slides_late actors/kv_manager/reserve.c
    "kv_cache_advance(r->kv," "if (request->committed) kv_cache_advance(r->kv,"
    "behind its window")
plant_bug(chunk_past_its_blocks actors/scheduler/planner.c
    "MIN(wanted, room)" "MIN(wanted, room + 1)" "early free")
plant_bug(window_a_block_short memory/kv_cache.c
    "held.first + cache_peak_blocks(&kv->layout, cache, token_count)"
    "held.first + cache_peak_blocks(&kv->layout, cache, token_count) - (held.first > 0)" "stalled")
plant_bug(published_on_leaving actors/kv_manager/reserve.c
    "(r->kv, sequence, request->history, request->committed)"
    "(r->kv, sequence, request->history,
        MAX(request->committed, sequence->tables[0].held.first * r->kv->layout.block_size))"
    "(KV that gave non-finite logits|a running step writes to shared)")
plant_bug(published_after_eviction memory/kv_cache.c
    "*kv->unpublished[block] = BLOCK_NONE" "(void)0" "blocks do not add up")
plant_bug(hit_from_another_cache memory/kv_cache.c
    "prefix_index_add_block(&kv->index, node, cache, block)"
    "prefix_index_add_block(&kv->index, node, kv->layout.count - 1 - cache, block)" "wrong output")
plant_bug(tables_of_one_cache actors/kv_manager/reserve.c
    "[request->slot].tables[cache]" "[request->slot].tables[cache * (end > 1)]" "early free")
plant_bug(whole_history_swapped actors/kv_manager/swap_space.c
    "cache_layout_kept_blocks(space->layout, position)"
    "space->layout->count * cache_blocks_for(space->layout, position)" "wasted swap")
plant_bug(leaked_node memory/kv_cache.c
    "prefix_set(kv, sequence, prefix_from_salt(0, 0))" "sequence->prefix = prefix_from_salt(0, 0)"
    "leaked node")

# ---- RECOMPUTE and SWAP_IN ----
plant_bug(silent_recompute actors/scheduler/kv_client.c
    "== RESUME_NONE ? BLOCKS_ADMIT" "== RESUME_NONE || !sequence->swap.tokens ? BLOCKS_ADMIT"
    "unannounced: request [0-9]+ computes")
plant_bug(silent_recompute_after_loss actors/scheduler/run_queue.c
    "RESUME_RANK_LOST;\n        run_queue_return" "RESUME_NONE;\n        run_queue_return"
    "unannounced: request [0-9]+ computes")
plant_bug(silent_swap_in actors/kv_manager/swap_space.c
    "swap, 0, true)" "swap, 0, false)" "unannounced: swap block")
plant_bug(unreported_move actors/scheduler/run_queue.c
    "each->resume_reason = RESUME_MOVED" "(void)0" "wrong reason")

# ---- Lost ranks and replicas ----
plant_bug(stale_cache_after_loss memory/kv_cache.c
    "while (kv->pool.cached > 0)" "while (false)" "wrong output")
plant_bug(stale_epoch actors/coordinator/coordinator.c " || message.epoch != c->epoch" ""
    "(a phase was skipped|a dropped step finished|stale reply)")
plant_bug(unwatched_step actors/coordinator/coordinator.c
    "c->state == STATE_READY ? c->step_due_ns" "c->state == STATE_READY ? CLOCK_NEVER"
    "(stuck|starved)")
plant_bug(stranded_request actors/scheduler/scheduler.c
    "router_balance(&scheduler->router)" "(void)0" "stranded")
plant_bug(moved_swap actors/scheduler/run_queue.c
    " || each->swap.tokens > 0" "" "(wrong output|stuck|a copy)")
plant_bug(stranded_later_choices actors/scheduler/policy/router.c
    "end && from->queue.live_sequences > 0" "end && from->queue.waiting_count > 0" "stranded")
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
plant_bug(hoarded_block memory/kv_cache.c
    "table->spare > 0 &&" "table->spare > 1 &&" "hoarded")
plant_bug(step_behind_drafts actors/scheduler/replica.c
    "!has_drafts_in_flight(replica)" "(has_drafts_in_flight(replica), true)" "planned blind")
plant_bug(stale_draw_key actors/scheduler/planner.c
    "draw_key(seed, sequence->choice," "draw_key(seed, 0," "wrong output")
plant_bug(draft_past_min_tokens actors/scheduler/policy/drafts.c
    "min_tokens - output_count - 1" "min_tokens - output_count" "wrong output")

# ---- Draws that are planned before their masks ----
plant_bug(unchecked_draw actors/scheduler/mask_client.c
    "sequence->free_draws--" "(void)0" "(wrong output|request)")
plant_bug(counted_discarded_draw actors/scheduler/mask_client.c
    "sequence->penalty_counts_uploaded = false" "(void)0" "wrong output")
plant_bug(window_past_unchecked_draw actors/kv_manager/reserve.c
    "request->settled," "request->planned,"
    "(early free|wrong output|a running step writes to shared)")
