//! The documents' shapes as a JSON Schema, for editors.

use serde_json::{Value, json};

use crate::{
    Kind,
    documents::Argument,
    shape::{ApiVersion, Shape, Shaped},
};

/// A schema that accepts any one document of a configuration file.
pub fn json_schema() -> Value {
    let mut documents = Vec::new();
    for kind in Kind::ALL {
        for (name, version) in kind.api_versions() {
            let mut schema = describe(&kind.shape(), *version);
            schema["type"] = "object".into();
            schema["properties"]["apiVersion"] = json!({"const": name});
            schema["properties"]["kind"] = json!({"const": kind.name()});
            schema["required"] = json!(["apiVersion", "kind"]);
            documents.push(schema);
        }
    }
    json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "kadm configuration", "oneOf": documents})
}

fn describe(shape: &Shape, version: ApiVersion) -> Value {
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Parsed(_) => json!({"type": ["string", "number", "null"]}),
        Shape::OneOf(words) => json!({"enum": words}),
        Shape::Bool => json!({"type": ["boolean", "null"]}),
        Shape::Integer { max, .. } => json!({"type": ["integer", "null"], "minimum": 0, "maximum": max}),
        Shape::Any => json!({}),
        Shape::Arguments(_) if version == ApiVersion::V1beta3 => describe(&Shape::Map(Box::new(Shape::Text)), version),
        Shape::Arguments(_) => describe(&<Vec<Argument>>::shape(), version),
        Shape::List(item) => json!({"type": ["array", "null"], "items": describe(item, version)}),
        Shape::Map(value) => json!({"type": ["object", "null"], "additionalProperties": describe(value, version)}),
        Shape::Section(fields) => {
            let fields = || fields.iter().filter(|field| field.only.is_none_or(|only| only == version));
            let properties = fields().map(|field| {
                let mut schema = describe(&field.shape, version);
                if !field.doc.is_empty() {
                    schema["description"] = field.doc.trim().into();
                }
                (field.name, schema)
            });
            json!({
                "type": ["object", "null"],
                "properties": properties.collect::<Value>(),
                "required": fields().filter(|field| field.required).map(|field| field.name).collect::<Vec<_>>(),
                "additionalProperties": false,
            })
        }
    }
}
