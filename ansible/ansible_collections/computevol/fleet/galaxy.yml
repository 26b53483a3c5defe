---
namespace: computevol
name: fleet
version: 1.0.0
description: Audit and repair the Cinder volumes of all compute nodes
readme: README.md
authors:
  - The computevol contributors
license:
  - Apache-2.0
tags:
  - cloud
  - storage
