//! kubeadm's `-o` formats over a JSON value.
//!
//! This crate is internal to kadm. It knows nothing of what it prints, and reads no file itself.

mod compare;
mod cursor;
mod json;
mod jsonpath;
mod kyaml;
mod template;
#[cfg(test)]
mod tests;

pub use jsonpath::JsonPath;
use serde_json::Value;
pub use template::Template;

/// What `-o` asked for. Templates are parsed at once, so that a wrong one stops a command before it changes anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Format {
    /// Each command has its own text, which the caller writes.
    #[default]
    Text,
    Json,
    Yaml,
    Kyaml,
    JsonPath(JsonPath),
    JsonPathAsJson(JsonPath),
    Template(Template),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not an output format; use text, json, yaml, kyaml, jsonpath=, jsonpath-as-json=, jsonpath-file=, \
         go-template=, go-template-file=, template= or templatefile="
    )]
    UnknownFormat(String),
    #[error("the output format {0} has no template; write it, or the name of its file, after `{0}=`")]
    NoTemplate(String),
    #[error("cannot read the template file {path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("the output template is not valid: {0}")]
    Syntax(String),
    #[error("the output template does not fit the result: {0}; `-o json` shows what there is")]
    Evaluation(String),
    #[error("the text format has no general form; each command writes its own")]
    Text,
}

impl Format {
    /// Reads the value of `-o`. `read_file` gives the text of a template file, or why it cannot.
    pub fn parse(text: &str, read_file: impl Fn(&str) -> Result<String, String>) -> Result<Self, Error> {
        let (name, argument) = text.split_once('=').unwrap_or((text, ""));
        let given = |source: String| if source.is_empty() { Err(Error::NoTemplate(name.into())) } else { Ok(source) };
        let inline = || given(argument.into());
        let file = || given(read_file(&inline()?).map_err(|cause| Error::Unreadable { path: argument.into(), cause })?);
        let parsed = match name {
            "jsonpath" => JsonPath::parse(&inline()?).map(Self::JsonPath),
            "jsonpath-file" => JsonPath::parse(&file()?).map(Self::JsonPath),
            "jsonpath-as-json" => JsonPath::parse(&inline()?).map(Self::JsonPathAsJson),
            "go-template" | "template" => Template::parse(&inline()?).map(Self::Template),
            "go-template-file" | "templatefile" => Template::parse(&file()?).map(Self::Template),
            _ => match text.to_ascii_lowercase().as_str() {
                "text" => Ok(Self::Text),
                "json" => Ok(Self::Json),
                "yaml" => Ok(Self::Yaml),
                "kyaml" => Ok(Self::Kyaml),
                _ => return Err(Error::UnknownFormat(text.into())),
            },
        };
        parsed.map_err(Error::Syntax)
    }

    /// The exact output: a template's ends with a newline only if the template writes one.
    pub fn print(&self, value: &Value, allow_missing_keys: bool) -> Result<String, Error> {
        let printed = match self {
            Self::Text => return Err(Error::Text),
            Self::Json => Ok(json::indented(value)),
            Self::Yaml => Ok(kadm_config::yaml::write(value)),
            Self::Kyaml => Ok(kyaml::write(value)),
            Self::JsonPath(path) => path.text(value, allow_missing_keys),
            Self::JsonPathAsJson(path) => path.json(value, allow_missing_keys),
            Self::Template(template) => template.render(value, allow_missing_keys),
        };
        printed.map_err(Error::Evaluation)
    }
}
