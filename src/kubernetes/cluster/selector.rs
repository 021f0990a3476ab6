//! Parses a label selector, in the syntax of `kubectl -l`.

use kube::core::{Expression, Selector};

use crate::{display, input};

pub fn parse_selector(selector: &str) -> Result<Selector, String> {
    let mut within_set = false;
    let requirements = input::trim(selector).split(|c| {
        within_set = c == '(' || within_set && c != ')';
        c == ',' && !within_set
    });
    let parse = |requirement: &str| {
        expression(requirement.trim()).ok_or_else(|| {
            format!(
                "`{}` is no requirement; write key=value, key!=value, key, !key or key in (a,b)",
                display::excerpt(requirement, 80)
            )
        })
    };
    requirements.map(parse).collect()
}

fn expression(requirement: &str) -> Option<Expression> {
    if let Some((head, set)) = requirement.split_once('(') {
        let (name, operator) = head.trim().rsplit_once(char::is_whitespace)?;
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        return match operator.to_ascii_lowercase().as_str() {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, unwanted)) = requirement.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(unwanted)?));
    }
    if let Some((name, wanted)) = requirement.split_once("==").or_else(|| requirement.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(wanted)?));
    }
    match requirement.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(requirement).map(Expression::Exists),
    }
}

fn is_word(text: &str, longest: usize) -> bool {
    text.len() <= longest && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let (prefix, name) = text.split_once('/').unwrap_or(("-", text));
    (!prefix.is_empty() && !name.is_empty() && is_word(prefix, 253) && is_word(name, 63)).then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| is_word(text, 63)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let labels = [("app".into(), "web".into()), ("example.com/tier".into(), "front".into())].into();
        for (selector, matches) in [
            (" app = web\n", true),
            ("app==db", false),
            ("app!=db,example.com/tier", true),
            ("app in (db, web), !old", true),
            ("app notin(web)", false),
            ("old notin (a)", true),
        ] {
            assert_eq!(parse_selector(selector).unwrap().matches(&labels), matches, "{selector}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for selector in ["app=web,", "=web", "app in (a", "app of (a)", "a b", "app=a&b", "a=b=c"] {
            assert!(parse_selector(selector).is_err(), "{selector}");
        }
    }
}
