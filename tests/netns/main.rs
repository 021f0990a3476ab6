//! What needs a network of its own, which `scripts/test-netns` gives it: kube-proxy, Traefik, and pods from the image.

mod image;
mod network;
mod site;
mod traefik;
mod traffic;
mod walkthrough;
