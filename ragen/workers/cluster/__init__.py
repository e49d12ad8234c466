"""Workers on Ray: starting or joining a cluster, placing actors on its nodes, and noticing when one is lost."""
