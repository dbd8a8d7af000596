//! The few CRI v1 messages that kadm needs, with only the fields that it reads.

use std::collections::HashMap;

macro_rules! messages {
    ($($name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })+) => { $(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $($(#[$field_meta])* pub $field: $type,)* }
    )+ };
}

// prost's derive reads field types by their spelling, which a macro would hide, so only plain types go through it.
messages! {
    Empty {}
    Named { #[prost(string, tag = "1")] name: String, }
    VersionResponse { #[prost(string, tag = "2")] runtime_name: String, #[prost(string, tag = "3")] runtime_version: String, }
    StatusRequest { #[prost(bool, tag = "1")] verbose: bool, }
    Auth {
        #[prost(string, tag = "1")] username: String,
        #[prost(string, tag = "2")] password: String,
    }
    LinuxConfig { #[prost(int32, tag = "1")] cgroup_driver: i32, }
    SandboxName {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, tag = "2")] uid: String,
        #[prost(string, tag = "3")] namespace: String,
    }
    StopContainerRequest { #[prost(string, tag = "1")] id: String, #[prost(int64, tag = "2")] timeout: i64, }
    ContainerStatus {
        #[prost(int32, tag = "7")] exit_code: i32,
        #[prost(string, tag = "10")] reason: String,
        #[prost(string, tag = "11")] message: String,
        #[prost(string, tag = "15")] log_path: String,
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct StatusResponse {
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RuntimeConfigResponse {
    #[prost(message, optional, tag = "1")]
    pub linux: Option<LinuxConfig>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PullRequest {
    #[prost(message, optional, tag = "1")]
    pub image: Option<Named>,
    #[prost(message, optional, tag = "2")]
    pub auth: Option<Auth>,
}

/// A request to look an image up, and the answer.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Image {
    #[prost(message, optional, tag = "1")]
    pub image: Option<Named>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<SandboxName>,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(map = "string, string", tag = "6")]
    pub annotations: HashMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Sandbox>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ContainerMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox_id: String,
    #[prost(message, optional, tag = "3")]
    pub metadata: Option<ContainerMetadata>,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Container>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ContainerStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<ContainerStatus>,
}
