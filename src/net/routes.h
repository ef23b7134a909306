/* The routes and addresses of the caller's network namespace, through a netlink socket. */
#pragma once

#include "policy/address.h"

int routes_open(void);
/* Delivers every address of a family to loopback. */
int routes_catch_all(int family);
/* Gives loopback one more address. */
int routes_add_address(struct address address);
/* Whether packets for an address stay on this machine. If that cannot be told, they do. */
bool routes_is_own(int netlink, struct address address);
