package memcopy

const canStream = true
