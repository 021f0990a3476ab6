//! What every command starts from.

use std::time::Duration;

use kube::Client;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout_at},
};

use super::terminal::progress;
use crate::{
    backoff::{Backoff, Retry},
    catalog::{Catalog, NodeClient},
    cli::{
        config::{Output, Settings},
        failure::Failure,
    },
    consul::Consul,
    display, kubernetes,
    kubernetes::{Connected, OtherLeases, Owner, Reflector},
    status::{Condition, Diagnosis, Status, Subject},
    to_consul, to_k8s,
    to_k8s::ImportInformer,
};

/// One run of a command: its settings and its connections.
pub struct Context {
    pub settings: Settings,
    pub consul: Consul,
    pub catalog: Catalog,
    pub nodes: NodeClient,
    pub status: Status,
    pub output: Output,
    pub timeout: Duration,
    kubernetes: OnceCell<Connected>,
}

impl Context {
    pub fn new(settings: Settings, consul: Consul, status: Status, output: Output, timeout: Duration) -> Self {
        let (catalog, nodes) =
            (Catalog::new(&consul, &settings.catalog, &status), NodeClient::new(&consul, &settings.catalog));
        Self { settings, consul, catalog, nodes, status, output, timeout, kubernetes: OnceCell::new() }
    }

    /// Built on first use, since some runs need no Kubernetes and have none.
    pub(super) async fn connected(&self) -> Result<&Connected, Failure> {
        let connect = || kubernetes::connect(self.settings.kubeconfig.as_deref());
        self.kubernetes.get_or_try_init(connect).await.map_err(Failure::Usage)
    }

    pub(super) async fn kubernetes(&self) -> Result<Client, Failure> {
        Ok(self.connected().await?.client.clone())
    }

    /// What Kubernetes holds of imports just now.
    pub(super) async fn imports(&self, rules: &to_k8s::Rules) -> Result<ImportInformer, Failure> {
        let reflector = Reflector::new(self.kubernetes().await?, &self.status, self.settings.interval);
        let informer = ImportInformer::new(reflector, rules);
        Box::pin(informer.load()).await.map_err(Failure::unlisted)?;
        Ok(informer)
    }

    pub(super) async fn owner(&self, exports: &to_consul::Config) -> Result<Owner, Failure> {
        let owner = exports.owner.resolve(self.kubernetes()).await?;
        Ok(match &exports.lease {
            Some(lease) => owner.with_lease(lease, self.kubernetes().await?).await?,
            None => owner,
        })
    }

    /// Has the cache count as ours what the sync would move. Returns what it would leave stranded.
    pub(super) async fn other_claims(
        &self,
        rules: &to_consul::Rules,
        owner: &Owner,
    ) -> Result<Vec<Condition>, Failure> {
        let catalog = &self.catalog;
        let staying = to_consul::take_over(to_consul::other_claims(catalog, rules, owner).await?, catalog).await?;
        let abandoned = to_consul::abandoned(staying, &mut OtherLeases::for_command(self.kubernetes().await?)).await;
        Ok(to_consul::stranded(&abandoned, catalog, rules).await?)
    }

    pub(super) async fn check_flags(&self) -> Result<(), Failure> {
        self.consul.negotiate().await?.map_or(Ok(()), |why| Err(Failure::Usage(why)))
    }

    /// Adds what discovery found wrong to a failure, since a missing server often starts there.
    pub(super) fn with_causes(&self, failure: Failure) -> Failure {
        let Failure::Runtime(why, Retry::MayHelp) = failure else { return failure };
        let conditions = self.status.conditions.list().into_iter();
        let discovery = conditions.filter(|condition| matches!(condition.subject, Subject::ConsulAddress(_)));
        Failure::Runtime(discovery.fold(why, |why, next| why.followed_by(next.into_diagnosis())), Retry::MayHelp)
    }

    /// Tries until `-timeout`, and then fails with the last cause.
    pub(super) async fn persist<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let (deadline, mut backoff) = (Instant::now() + self.timeout, Backoff::fast());
        let mut last = Diagnosis::new("there was no answer");
        while let Ok(outcome) = timeout_at(deadline, attempt()).await {
            match outcome {
                Err(Failure::Runtime(why, Retry::MayHelp)) => last = why,
                other => return other,
            }
            progress(&format!("Trying again: {}", display::excerpt(&display::printable(&last.cause), 60)));
            if timeout_at(deadline, sleep(backoff.fail())).await.is_err() {
                break;
            }
        }
        progress("");
        let gave_up = Diagnosis::new(format!("gave up after {:?} (-timeout)", self.timeout));
        Err(self.with_causes(Failure::Runtime(gave_up.followed_by(last), Retry::MayHelp)))
    }
}
