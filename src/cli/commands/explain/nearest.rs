//! Finds what somebody may have meant by a name that nothing has.

const MOST: usize = 5;
/// A shorter part is in too many names.
const SHORTEST_PART: usize = 3;

/// Each of the `known` is a Consul name or `NAMESPACE/NAME`, and so is `typed`.
pub fn nearest(typed: &str, known: impl Iterator<Item = String>) -> Vec<String> {
    let bare = |name: &'_ str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let wanted = bare(typed);
    let rank = |name: String| {
        let own = bare(&name);
        let typos = strsim::osa_distance(&wanted, &own);
        let (part, whole) = if own.len() < wanted.len() { (&own, &wanted) } else { (&wanted, &own) };
        let is_near = typos <= wanted.len().div_ceil(4) || part.len() >= SHORTEST_PART && whole.contains(part);
        is_near.then(|| (typos, strsim::osa_distance(typed, &name), name))
    };
    let mut ranked: Vec<_> = known.filter(|name| name != typed).filter_map(rank).collect();
    ranked.sort();
    ranked.dedup();
    ranked.into_iter().take(MOST).map(|(.., name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_parts_and_other_namespaces_are_near() {
        let known = || ["shop/web", "web-shop", "billing", "dev/web", "db"].map(String::from).into_iter();
        assert_eq!(nearest("biling", known()), ["billing"]);
        assert_eq!(nearest("shpo/web", known()), ["shop/web", "dev/web", "web-shop"]);
        assert_eq!(nearest("nothing-like-it", known()), [""; 0]);
    }
}
