//! Written apart from the product's `.proto` files, so that the two check each other.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message, PartialEq)]
pub struct ServerList {
    #[prost(message, repeated, tag = "1")]
    pub servers: Vec<Server>,
}

#[derive(Message, PartialEq)]
pub struct Server {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(string, tag = "3")]
    pub version: String,
}

#[derive(Message)]
pub struct FeatureList {
    #[prost(message, repeated, tag = "1")]
    pub features: Vec<Feature>,
}

#[derive(Message)]
pub struct Feature {
    #[prost(int32, tag = "1")]
    pub name: i32,
    #[prost(bool, tag = "2")]
    pub supported: bool,
}

#[derive(Message)]
pub struct Login {
    #[prost(string, tag = "1")]
    pub auth_method: String,
    #[prost(string, tag = "2")]
    pub bearer_token: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub meta: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct LoggedIn {
    #[prost(message, tag = "1")]
    pub token: Option<LoginToken>,
}

#[derive(Message)]
pub struct LoginToken {
    #[prost(string, tag = "1")]
    pub accessor_id: String,
    #[prost(string, tag = "2")]
    pub secret_id: String,
}

#[derive(Message)]
pub struct Logout {
    #[prost(string, tag = "1")]
    pub token: String,
}
