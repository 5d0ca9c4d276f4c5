//! The environment, read one way. [`Variables`] says where it is read from, and [`Settings`] is a
//! snapshot of it with typed values.
//!
//! ```
//! use meshling_variables::Variables;
//!
//! let settings = Variables::from_iter([("PORT", " 8080\r"), ("HOST", "")]).settings();
//! assert_eq!(settings.parse("PORT", "a port number")?, Some(8080));
//! assert_eq!(settings.get("HOST"), None);
//!
//! let error = settings.flag("PORT").unwrap_err();
//! assert_eq!(error.to_string(), r#"PORT must be true or false, not "8080""#);
//! # Ok::<_, meshling_variables::Error>(())
//! ```

mod env_file;
mod settings;
mod variables;

pub use settings::{Error, Settings};
pub use variables::Variables;

/// A value without the space around it, such as the `\r` of a file saved on Windows. An empty one
/// counts as unset.
fn trimmed(value: &str) -> Option<&str> {
    Some(value.trim()).filter(|value| !value.is_empty())
}
