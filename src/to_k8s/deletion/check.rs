//! What is known about the names that the list lacks: whether they are gone, or only out of sight.

use std::collections::HashMap;

use compact_str::CompactString;

use crate::{
    catalog::Datacenter,
    consul::ListedName,
    display,
    reconcile::Evidence,
    status::{Diagnosis, Reason},
    to_k8s::resources::Import,
};

/// Why a name is missing, from the surest reason to remove its import to the surest not to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeletionAnswer {
    Gone,
    Hidden,
    /// The token may no longer read this node, and Consul doesn't say which services that hides.
    OnHiddenNode(CompactString),
    /// The servers can't be asked about the token's rights, and don't vouch for the list either.
    Unverifiable,
    /// This datacenter's list can't be had.
    OutOfReach(String),
    /// Its datacenter has it after all.
    Listed,
}

impl DeletionAnswer {
    pub fn evidence(&self) -> Evidence {
        match self {
            Self::Gone => Evidence::Gone,
            Self::Hidden | Self::OnHiddenNode(_) | Self::Unverifiable | Self::OutOfReach(_) => Evidence::Unknown,
            Self::Listed => Evidence::Present,
        }
    }

    /// For an import from `datacenter` that stays because of this.
    pub fn explain(&self, datacenter: Option<&str>) -> (Reason, Diagnosis) {
        let (reason, cause, fix) = match self {
            Self::Gone | Self::Hidden => (
                Reason::Hidden,
                "the ACL token may not read its Consul service, or a node that it runs on".into(),
                "grant read on that service and on node_prefix \"\", with no deny for its nodes",
            ),
            Self::OnHiddenNode(node) => (
                Reason::Hidden,
                format!(
                    "its Consul service may run on {}, which the ACL token may no longer read",
                    display::excerpt(node, 128)
                ),
                "grant read on that node",
            ),
            Self::Unverifiable => (
                Reason::Hidden,
                "ACLs may hide its Consul service, and /v1/internal/acl/authorize is blocked or missing".into(),
                "open that route",
            ),
            Self::OutOfReach(datacenter) => (
                Reason::Unknown,
                format!("it may come from datacenter {datacenter}, whose services can't be read"),
                "join that datacenter",
            ),
            Self::Listed => {
                let from = datacenter.map_or("the servers' own datacenter".into(), |name| format!("datacenter {name}"));
                (
                    Reason::Degraded,
                    format!("it comes from {from}, which is no longer imported but still has it"),
                    "set -datacenter back",
                )
            }
        };
        (reason, Diagnosis::new(cause + ", so the import stays").with_fix(format!("{fix}, or delete the import")))
    }
}

/// Whether the names that would keep an import are gone from its datacenter.
#[derive(Debug, PartialEq)]
pub struct DeletionCheck {
    pub service: CompactString,
    import: Import,
    /// `None` is the servers' own.
    pub datacenter: Option<String>,
    pub names: Vec<CompactString>,
}

/// The answers that are in, by the name of the import that they are about.
#[derive(Default)]
pub struct DeletionChecks {
    answered: HashMap<CompactString, (Import, Vec<DeletionAnswer>)>,
    /// ACL rules mind case, so a name that Consul spelt with capitals has to be asked about in that spelling.
    spellings: HashMap<CompactString, Vec<CompactString>>,
}

impl DeletionChecks {
    /// One for each name, or `None` until that has been asked.
    pub fn of(
        &self,
        service: &str,
        import: &Import,
        source: Option<&str>,
        listed: &Datacenter,
    ) -> Option<Vec<DeletionAnswer>> {
        if let Datacenter::InsteadOf(wanted) = listed
            && source == Some(wanted)
        {
            return Some(vec![DeletionAnswer::OutOfReach(wanted.clone())]);
        }
        // An answer holds only for the version of the import that it was about.
        self.answered
            .get(service)
            .filter(|(about, _)| about == import)
            .map(|(_, deletion_checks)| deletion_checks.clone())
    }

    pub fn question(
        &self,
        service: &str,
        import: &Import,
        datacenter: Option<&str>,
        names: Vec<CompactString>,
    ) -> DeletionCheck {
        let names = self.spellings.get(service).cloned().unwrap_or(names);
        DeletionCheck {
            service: service.into(),
            import: import.clone(),
            datacenter: datacenter.map(str::to_owned),
            names,
        }
    }

    pub fn record(&mut self, question: DeletionCheck, answer: Vec<DeletionAnswer>) {
        self.answered.insert(question.service, (question.import, answer));
    }

    pub fn discard_answer(&mut self, service: &str) {
        self.answered.remove(service);
    }

    /// To be called before each plan. `listed` is the Service's name in the list, if it is there.
    pub fn observe(&mut self, service: &str, listed: Option<&Vec<ListedName>>, is_imported: bool) {
        if listed.is_none() && is_imported {
            return;
        }
        self.spellings.remove(service);
        let Some(listed) = listed else { return };
        if listed.iter().any(|spelling| spelling.name.contains(char::is_uppercase)) {
            self.spellings.insert(service.into(), listed.iter().map(|spelling| spelling.name.clone()).collect());
        }
    }
}
