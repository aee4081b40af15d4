//! Every stated limit of the trainer. `docs/model-language.md` and `docs/training.md` list them for users.

/// Bytes in a model file.
pub const MAX_MODEL_BYTES: usize = 256 * 1024;
/// Levels of brackets, signs and powers in one expression. The parser recurses once for each.
pub const MAX_NESTING: usize = 64;
/// Indices that one operation runs over.
pub const MAX_INDICES: usize = 8;
/// Operations in a model and its gradients.
pub const MAX_NODES: usize = 50_000;
/// Values in one tensor for one row, and in all parameters together.
pub const MAX_VALUES: usize = 1 << 28;
/// Steps of one operation for one row.
pub const MAX_WORK: usize = 1 << 32;
/// Values that a rank holds for a batch, and again for its shard, where a sparse row
/// counts only the values that it lists.
pub const MAX_HELD_VALUES: usize = 1 << 30;
/// Bytes in a data file, after decompression.
pub const MAX_DATA_BYTES: usize = 1 << 32;
/// Columns in a data file.
pub const MAX_COLUMNS: usize = 1 << 20;
/// Different labels or ids in a column. They travel as `f32`, and a checkpoint's header lists them.
pub const MAX_LABELS: usize = 1 << 22;
