apiVersion: v2
name: fitgrad
description: A fitgrad learner and its actors
version: 0.1.0
appVersion: 0.1.0
