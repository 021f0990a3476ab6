//! Asks the API server what this account may do.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use super::{CALL_LIMIT, within};

#[derive(Clone)]
pub struct Access {
    verbs: &'static [&'static str],
    /// With its API group after the first dot, as kubectl writes it.
    resource: String,
    namespace: Option<String>,
    name: Option<String>,
}

impl Access {
    pub const READ: &[&str] = &["list", "watch"];
    pub const WRITE: &[&str] = &["list", "watch", "create", "patch", "delete"];
    pub const SLICES: &str = "endpointslices.discovery.k8s.io";

    pub fn new(verbs: &'static [&'static str], resource: &str, namespace: Option<&str>) -> Self {
        Self { verbs, resource: resource.into(), namespace: namespace.map(str::to_owned), name: None }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    async fn is_allowed(&self, verb: &str, client: &Client) -> kube::Result<bool> {
        let (resource, group) = self.resource.split_once('.').unwrap_or((&self.resource, ""));
        let (resource, subresource) = resource.split_once('/').map_or((resource, None), |(one, sub)| (one, Some(sub)));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: subresource.map(Into::into),
            namespace: self.namespace.clone(),
            // Kubernetes knows no name yet when it judges a creation.
            name: self.name.clone().filter(|_| verb != "create"),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = within(CALL_LIMIT, Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Describes the verbs that are not granted, if there are any.
    pub async fn lacking(&self, client: &Client) -> kube::Result<Option<String>> {
        let granted = try_join_all(self.verbs.iter().map(|verb| self.is_allowed(verb, client))).await?;
        let verbs: Vec<_> =
            self.verbs.iter().zip(granted).filter(|(_, granted)| !granted).map(|(verb, _)| *verb).collect();
        let place = self.namespace.as_ref().map_or("cluster-wide".to_owned(), |namespace| format!("in {namespace}"));
        Ok((!verbs.is_empty()).then(|| format!("{} on {} {place}", verbs.join(", "), self.resource)))
    }
}
