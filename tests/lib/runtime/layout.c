/* Compiles, as C11, only if memx_runtime.h has the layouts that existing programs were built for.
 */
#include "memx_runtime.h"

#define SIZE(type, bytes) _Static_assert(sizeof(memx_runtime_##type) == (bytes), #type)
#define AT(type, field, offset) \
  _Static_assert(offsetof(memx_runtime_##type, field) == (offset), #type "." #field)

SIZE(stats_t, 320);
AT(stats_t, pool_pressure_percent, 272);
AT(stats_t, running, 280);
AT(stats_t, tensor_delta_split_pages, 288);
SIZE(context_stats_t, 104);
SIZE(pressure_t, 96);
AT(pressure_t, free_pages, 80);
SIZE(allocation_info_t, 72);
AT(allocation_info_t, primary_codec, 48);
AT(allocation_info_t, managed, 64);
SIZE(capsule_stats_t, 80);
AT(capsule_stats_t, attached, 48);
AT(capsule_stats_t, materialize_spans, 56);
AT(capsule_stats_t, dense, 72);
SIZE(tensor_desc_t, 128);
AT(tensor_desc_t, reserved, 96);
SIZE(kv_cache_window_t, 88);
AT(kv_cache_window_t, reserved, 56);
SIZE(weight_window_t, 88);
AT(weight_window_t, reserved, 56);
SIZE(ws_intent_t, 48);
AT(ws_intent_t, priority, 40);
SIZE(ws_tile_t, 80);
SIZE(tensor_role_t, 4);
SIZE(tensor_dtype_t, 4);
SIZE(tensor_layout_t, 4);
