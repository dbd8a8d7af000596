//! Follows a path through values.

use serde_json::Value;

use super::syntax::Step;
use crate::{compare::Comparison, json::kind};

pub fn path<'a>(steps: &'a [Step], values: Vec<&'a Value>, allow_missing: bool) -> Result<Vec<&'a Value>, String> {
    steps.iter().try_fold(values, |values, step| follow(step, &values, allow_missing))
}

fn follow<'a>(step: &'a Step, values: &[&'a Value], allow_missing: bool) -> Result<Vec<&'a Value>, String> {
    let mut found = Vec::new();
    let lists = values
        .iter()
        .filter(|value| !value.is_null())
        .map(|value| value.as_array().ok_or_else(|| format!("`[…]` needs a list, but found {}", kind(value))));
    match step {
        Step::Literal(value) => found.push(value),
        Step::Field(name) => {
            found.extend(values.iter().filter_map(|value| value.get(name)));
            if found.is_empty() && !values.is_empty() && !allow_missing {
                return Err(format!("there is no field {name:?}"));
            }
        }
        Step::Children => found.extend(values.iter().flat_map(|value| children(value))),
        Step::Descend => values.iter().for_each(|value| descend(value, &mut found)),
        Step::Index(index) => {
            for list in lists {
                let list = list?;
                found.push(list.get(place(*index, list)?).ok_or_else(|| outside(*index, list))?);
            }
        }
        Step::Slice { start, end, stride } => {
            for list in lists {
                let list = list?;
                let (start, end) =
                    (place(start.unwrap_or(0), list)?, end.map_or(Ok(list.len()), |end| place(end, list))?);
                let slice =
                    list.get(start..end).ok_or_else(|| format!("a slice starts at {start}, after its end at {end}"))?;
                found.extend(slice.iter().step_by(*stride));
            }
        }
        Step::Union(members) => {
            for member in members {
                found.extend(path(member, values.to_vec(), allow_missing)?);
            }
        }
        Step::Filter(left, test) => {
            for list in lists {
                for item in list? {
                    if passes(item, left, test.as_ref(), allow_missing)? {
                        found.push(item);
                    }
                }
            }
        }
    }
    Ok(found)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn descend<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    if children(value).next().is_some() {
        found.push(value);
    }
    children(value).for_each(|child| descend(child, found));
}

/// A place from the list's start to its end. A negative index counts from the end.
fn place(index: i64, list: &[Value]) -> Result<usize, String> {
    let distance = usize::try_from(index.unsigned_abs()).ok().filter(|distance| *distance <= list.len());
    distance
        .map(|distance| if index < 0 { list.len() - distance } else { distance })
        .ok_or_else(|| outside(index, list))
}

fn outside(index: i64, list: &[Value]) -> String {
    format!("index {index} is outside a list of {}", list.len())
}

fn passes(
    item: &Value,
    left: &[Step],
    test: Option<&(Comparison, Vec<Step>)>,
    allow_missing: bool,
) -> Result<bool, String> {
    let Some((comparison, right)) = test else {
        return Ok(path(left, vec![item], true).is_ok_and(|found| !found.is_empty()));
    };
    match (&path(left, vec![item], allow_missing)?[..], &path(right, vec![item], allow_missing)?[..]) {
        ([], _) | (_, []) => Ok(false),
        ([left], [right]) => comparison.holds(left, right),
        _ => Err("a filter can compare only one value with one other".into()),
    }
}
