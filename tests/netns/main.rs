//! What needs a network of its own, which `scripts/test-netns` gives it: kube-proxy, Traefik, and pods from the image.

mod callers;
mod deploys;
mod image;
mod migration;
mod network;
mod site;
mod traefik;
mod traffic;
mod walkthrough;
