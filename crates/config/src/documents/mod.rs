//! kubeadm's documents, and kadm's one extra, as types.
//!
//! Each field is declared once, with its name in files, its type and its default. The check of a file, the JSON Schema
//! and serde all follow from that.

/// Declares sections whose fields all have defaults. `[V1beta4]` marks a field that only one version has.
macro_rules! sections {
    ($($(#[doc = $about:literal])* $name:ident {
        $($(#[doc = $doc:literal])* $key:literal $([$only:ident])? $field:ident: $type:ty $(= $default:expr)?,)*
    })+) => { $(
        $(#[doc = $about])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[doc = $doc])* #[serde(rename = $key, skip_serializing_if = "crate::documents::is_unset")] pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: first!($($default,)? Default::default()),)* }
            }
        }

        impl $crate::shape::Shaped for $name {
            fn shape() -> $crate::shape::Shape {
                $crate::shape::Shape::Section(vec![$($crate::shape::Field {
                    name: $key,
                    doc: concat!($($doc),*),
                    shape: <$type>::shape(),
                    required: false,
                    only: first!($(Some($crate::shape::ApiVersion::$only),)? None),
                }),*])
            }
        }
    )+ };
}

/// Declares sections that have required fields, which come before the semicolon.
macro_rules! records {
    ($($(#[doc = $about:literal])* $name:ident {
        $($needed_key:literal $needed:ident: $needed_type:ty),+;
        $($(#[doc = $doc:literal])* $key:literal $field:ident: $type:ty,)*
    })+) => { $(
        $(#[doc = $about])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(#[serde(rename = $needed_key)] pub $needed: $needed_type,)+
            $($(#[doc = $doc])* #[serde(rename = $key, default, skip_serializing_if = "crate::documents::is_unset")] pub $field: $type,)*
        }

        impl $crate::shape::Shaped for $name {
            fn shape() -> $crate::shape::Shape {
                use $crate::shape::Field;
                $crate::shape::Shape::Section(vec![
                    $(Field { name: $needed_key, doc: "", shape: <$needed_type>::shape(), required: true, only: None },)+
                    $(Field { name: $key, doc: concat!($($doc),*), shape: <$type>::shape(), required: false, only: None },)*
                ])
            }
        }
    )+ };
}

/// Declares a choice between fixed words.
macro_rules! words {
    ($($(#[$about:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? })+) => { $(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl $crate::shape::Shaped for $name {
            fn shape() -> $crate::shape::Shape {
                $crate::shape::Shape::OneOf(&[$($word),+])
            }
        }
    )+ };
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

mod arguments;
mod cluster;
mod kadm;
mod node;

pub use arguments::{Argument, Arguments};
pub use cluster::*;
pub use kadm::*;
pub use node::*;

/// Whether a field can be left out of a file. `taints: []` cannot: it differs from no `taints`.
pub(crate) fn is_unset<T: serde::Serialize>(value: &T) -> bool {
    let optional = std::any::type_name::<T>().starts_with("core::option::Option");
    match serde_json::to_value(value) {
        Ok(serde_json::Value::Null) => true,
        Ok(serde_json::Value::Array(items)) => items.is_empty() && !optional,
        Ok(serde_json::Value::Object(map)) => map.is_empty() && !optional,
        _ => false,
    }
}
