//! The gRPC calls. Consul has none for its catalog, so they serve discovery and login only.

use std::sync::Arc;

use tonic::{Status, Streaming, metadata::MetadataValue, transport::Channel};

use super::{config::LoginConfig, pool::Pool, server::Server, token::Token};

#[allow(clippy::pedantic, reason = "generated")]
mod proto {
    tonic::include_proto!("hashicorp.consul.acl");
    tonic::include_proto!("hashicorp.consul.dataplane");
    tonic::include_proto!("hashicorp.consul.serverdiscovery");
}
use proto::{
    acl_service_client::AclServiceClient, dataplane_service_client::DataplaneServiceClient,
    server_discovery_service_client::ServerDiscoveryServiceClient,
};
pub type ServerLists = Streaming<proto::WatchServersResponse>;

/// Makes the calls that any healthy server may answer.
pub struct Grpc {
    pub pool: Arc<Pool>,
    pub port: u16,
}

fn authorised<T>(message: T, token: Option<&Token>) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if let Some(mut value) = token.and_then(|token| MetadataValue::try_from(token.expose()).ok()) {
        value.set_sensitive(true);
        request.metadata_mut().insert("x-consul-token", value);
    }
    request
}

impl Grpc {
    pub async fn connect(&self, server: &Server) -> Result<Channel, Status> {
        server.grpc(self.port).await
    }

    async fn acl(&self) -> Result<AclServiceClient<Channel>, Status> {
        let server = self.pool.pick().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(AclServiceClient::new(self.connect(&server).await?))
    }

    /// Returns the new token's secret.
    pub async fn login(
        &self,
        config: &LoginConfig,
        datacenter: Option<&str>,
        bearer: &Token,
    ) -> Result<String, Status> {
        let request = proto::LoginRequest {
            auth_method: config.auth_method.clone(),
            bearer_token: bearer.expose().to_owned(),
            meta: config.meta.clone().into_iter().collect(),
            namespace: config.namespace.clone().unwrap_or_default(),
            partition: config.partition.clone().unwrap_or_default(),
            datacenter: datacenter.unwrap_or_default().to_owned(),
        };
        let reply = self.acl().await?.login(request).await?.into_inner();
        Ok(reply.token.map(|token| token.secret_id).unwrap_or_default())
    }

    pub async fn logout(&self, token: &Token, datacenter: Option<&str>) -> Result<(), Status> {
        let request = proto::LogoutRequest {
            token: token.expose().to_owned(),
            datacenter: datacenter.unwrap_or_default().to_owned(),
        };
        self.acl().await?.logout(request).await.map(drop)
    }
}

/// The feature check.
pub async fn offers_server_watch(channel: Channel, token: Option<&Token>) -> Result<bool, Status> {
    let request = authorised(proto::FeaturesRequest {}, token);
    let reply = DataplaneServiceClient::new(channel).get_supported_dataplane_features(request).await?.into_inner();
    Ok(reply.features.iter().any(|support| support.supported && support.feature() == proto::Feature::WatchServers))
}

pub async fn watch_servers(channel: Channel, token: Option<&Token>) -> Result<ServerLists, Status> {
    let request = authorised(proto::WatchServersRequest { wan: false }, token);
    Ok(ServerDiscoveryServiceClient::new(channel).watch_servers(request).await?.into_inner())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::proto;

    fn bytes(hex: &str) -> Vec<u8> {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }

    #[test]
    fn replies_of_a_real_server_decode() {
        let servers = bytes(
            "0a390a2431636361333163342d393333642d376336382d303931332d656663386231323536333230\
             12093132372e302e302e311a06312e31362e34",
        );
        let server = &proto::WatchServersResponse::decode(&*servers).unwrap().servers[0];
        assert_eq!((server.address.as_str(), server.version.as_str()), ("127.0.0.1", "1.16.4"));

        let features =
            proto::FeaturesResponse::decode(&*bytes("0a04080110010a04080210010a04080310010a020804")).unwrap();
        assert!(features.features[0].supported);
        assert_eq!(features.features[0].feature(), proto::Feature::WatchServers);
    }
}
