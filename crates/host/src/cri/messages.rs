//! The messages of CRI v1 that kadm needs.

use std::collections::HashMap;

kadm_plan::messages! {
    Empty {}
    Named { #[prost(string, tag = "1")] pub name: String, }
    VersionResponse { #[prost(string, tag = "2")] pub runtime_name: String, #[prost(string, tag = "3")] pub runtime_version: String, }
    StatusRequest { #[prost(bool, tag = "1")] pub verbose: bool, }
    Auth {
        #[prost(string, tag = "1")] pub username: String,
        #[prost(string, tag = "2")] pub password: String,
    }
    LinuxConfig { #[prost(int32, tag = "1")] pub cgroup_driver: i32, }
    SandboxName {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(string, tag = "2")] pub uid: String,
        #[prost(string, tag = "3")] pub namespace: String,
    }
    StopContainerRequest { #[prost(string, tag = "1")] pub id: String, #[prost(int64, tag = "2")] pub timeout: i64, }
    ContainerStatus {
        #[prost(int32, tag = "7")] pub exit_code: i32,
        #[prost(string, tag = "10")] pub reason: String,
        #[prost(string, tag = "11")] pub message: String,
        #[prost(string, tag = "15")] pub log_path: String,
    }
    StatusResponse { #[prost(map = "string, string", tag = "2")] pub info: HashMap<String, String> }
    RuntimeConfigResponse { #[prost(message, optional, tag = "1")] pub linux: Option<LinuxConfig> }
    PullRequest {
        #[prost(message, optional, tag = "1")] pub image: Option<Named>,
        #[prost(message, optional, tag = "2")] pub auth: Option<Auth>,
    }
    /// A request to look an image up, and the answer.
    Image { #[prost(message, optional, tag = "1")] pub image: Option<Named> }
    Sandbox {
        #[prost(string, tag = "1")] pub id: String,
        #[prost(message, optional, tag = "2")] pub metadata: Option<SandboxName>,
        #[prost(int64, tag = "4")] pub created_at: i64,
        #[prost(map = "string, string", tag = "6")] pub annotations: HashMap<String, String>,
    }
    Sandboxes { #[prost(message, repeated, tag = "1")] pub items: Vec<Sandbox> }
    ContainerMetadata {
        #[prost(string, tag = "1")] pub name: String,
        #[prost(uint32, tag = "2")] pub attempt: u32,
    }
    Container {
        #[prost(string, tag = "1")] pub id: String,
        #[prost(string, tag = "2")] pub sandbox_id: String,
        #[prost(message, optional, tag = "3")] pub metadata: Option<ContainerMetadata>,
        #[prost(int32, tag = "6")] pub state: i32,
        #[prost(int64, tag = "7")] pub created_at: i64,
    }
    Containers { #[prost(message, repeated, tag = "1")] pub items: Vec<Container> }
    ContainerStatusResponse { #[prost(message, optional, tag = "1")] pub status: Option<ContainerStatus> }
}
