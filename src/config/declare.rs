//! Declares a setting once, for parsing, error messages and the manual.

/// What is known of a setting without reading it.
#[derive(Debug)]
pub struct Declaration {
    pub key: &'static str,
    /// As it would be typed; empty for none.
    pub default: &'static str,
    /// Another program's variable that means the same, such as `NOMAD_ADDR`.
    pub alias: Option<&'static str>,
    pub help: &'static [&'static str],
}

/// Makes a struct of settings, with `load`, `DECLARED` and `Default`. Each field reads
/// `name: Type = "key", default "text" [, alias "VARIABLE"] [, range LOW..=HIGH];`
macro_rules! settings {
    ($(#[$meta:meta])* pub struct $name:ident {$(
        $(#[doc = $help:expr])+
        $field:ident: $type:ty = $key:expr, default $default:literal $(, alias $alias:literal)? $(, range $range:expr)?;
    )*}) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        impl $name {
            pub const DECLARED: &[$crate::config::Declaration] = &[$($crate::config::Declaration {
                key: $key,
                default: $default,
                alias: settings!(@optional $($alias)?),
                help: &[$($help),+],
            },)*];

            pub fn load(sources: &$crate::config::Sources) -> Result<Self, $crate::config::SettingError> {
                Ok(Self { $($field: sources.get($key, $default, settings!(@optional $($range)?))?,)* })
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::load(&$crate::config::Sources::default()).expect("the defaults are valid")
            }
        }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
}

/// Makes an enum whose variants are chosen by name, in any letter case.
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal $(| $other:literal)*,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$doc])* $variant,)+
        }

        impl $crate::config::Value for $name {
            fn parse(text: &str, _key: &'static str) -> Result<Self, String> {
                match text.to_lowercase().as_str() {
                    $($text $(| $other)* => Ok(Self::$variant),)+
                    _ => Err(format!("must be one of {}", [$($text),+].join(", "))),
                }
            }
        }
    };
}
